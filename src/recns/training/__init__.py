"""End-to-end training: hyperparameter search, retrievers, the ranker, and updates."""
