"""Defaults of `backtest`, `tune` and `compare`, shared by Python and the command line."""

BACKTEST_WINDOWS = 4
BACKTEST_METRIC = "ndcg@10"
TUNE_MINUTES = 10.0
COMPARE_SEEDS = 3
COMPARE_SAMPLERS = "recns", "uniform", "popularity", "dns"
