"""Backtests, comparisons of samplers and encoders, and their reports."""
