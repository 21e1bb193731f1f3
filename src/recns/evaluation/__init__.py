"""Metrics over the full catalogue, baselines, and confidence intervals."""
