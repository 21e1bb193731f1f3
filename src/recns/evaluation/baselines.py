"""Baseline recommenders for a comparison of embeddings."""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np
from scipy.sparse import csr_matrix

from recns.data.interactions import InteractionMatrix
from recns.evaluation.dot_product import DotProductRecommender

PRIOR_EXPOSURES = 10
ALS_FACTORS = 64
ALS_INITIAL_PARAMETERS = 32.0, 8.0
ALS_SEARCH_STEPS = (2, 1), (0.5, 1), (1, 2), (1, 0.5), (2, 2), (0.5, 0.5)
"""Factors of (regularization, alpha)."""


def fit_popularity(interactions: InteractionMatrix) -> DotProductRecommender:
    """Rank items by their number of positives."""
    return DotProductRecommender.from_item_scores(interactions, interactions.item_degrees)


def fit_click_rate(interactions: InteractionMatrix) -> DotProductRecommender:
    """Rank items by (clicks + 10 m) / (exposures + 10), where m is the mean click rate."""
    clicks = interactions.item_degrees
    exposures = clicks + np.bincount(interactions.impressions.indices, minlength=len(clicks))
    prior_clicks = PRIOR_EXPOSURES * clicks.sum() / exposures.sum()
    click_rates = (clicks + prior_clicks) / (exposures + PRIOR_EXPOSURES)
    return DotProductRecommender.from_item_scores(interactions, click_rates)


def fit_als(
    interactions: InteractionMatrix, regularization: float, alpha: float, seed: int = 0
) -> DotProductRecommender:
    """Fit implicit's alternating least squares (Hu et al., 2008)."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    thread_count = numba.get_num_threads()
    with threadpool_limits(1, "blas"):  # implicit has its own threads, and requires this limit.
        model = AlternatingLeastSquares(
            ALS_FACTORS, regularization, alpha, num_threads=thread_count, random_state=seed
        )
        model.fit(csr_matrix(interactions.clicks, dtype=np.float32), show_progress=False)
    return DotProductRecommender(interactions, model.user_factors, model.item_factors)


def tune_als(
    interactions: InteractionMatrix, score: Callable[[DotProductRecommender], float]
) -> tuple[float, float]:
    """Return a local optimum of (regularization, alpha), by hill climbing."""
    get_score = cache(lambda pair: score(fit_als(interactions, *pair)))
    best, improved = None, ALS_INITIAL_PARAMETERS
    while improved != best:
        best = improved
        neighbours = ((best[0] * step[0], best[1] * step[1]) for step in ALS_SEARCH_STEPS)
        improved = next((pair for pair in neighbours if get_score(pair) > get_score(best)), best)
    return improved
