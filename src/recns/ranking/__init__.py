"""The second stage: from the retrievers' candidates to a ranked list, and its explanation."""
