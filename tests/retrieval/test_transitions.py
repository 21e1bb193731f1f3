"""Transitions against their dense formula."""

import numpy as np
import pytest
from retriever_helpers import (
    CONTEXT,
    assert_features_close,
    compute_feature_matrices,
    compute_recency_ranks,
    create_random_data,
    create_training_data,
    retrieve_candidate_sets,
)

from recns.retrieval.exposure import ExposureTransitionRetriever
from recns.retrieval.transitions import TransitionRetriever

DATA, POSITIVES, IMPRESSIONS, AGES = create_random_data()


def compute_dense_weights(mask):
    """Return weight(i, j), for j after i."""
    ranks = compute_recency_ranks(mask, AGES)
    gaps = (ranks[:, :, None] - ranks[:, None]) * (mask[:, :, None] & mask[:, None])
    return np.log1p((((gaps > 0) & (gaps <= 8)) / gaps.clip(min=1)).sum(axis=0))


@pytest.mark.parametrize(
    ("retriever_class", "mask"),
    [(TransitionRetriever, POSITIVES), (ExposureTransitionRetriever, POSITIVES | IMPRESSIONS)],
)
def test_features_match_the_dense_formula(retriever_class, mask):
    weights, ranks = compute_dense_weights(mask), compute_recency_ranks(mask, AGES)
    expected = {
        f"{channel}_{name}": np.log1p(5 * (mask * seed_weights) @ matrix)
        for channel, matrix in (("after", weights), ("before", weights.T))
        for name, seed_weights in (("last", ranks == 0), ("recent", 0.7**ranks), ("all", 1))
    }
    retriever = retriever_class.fit(DATA, CONTEXT)
    assert_features_close(compute_feature_matrices(retriever, DATA.histories), expected)


@pytest.mark.usefixtures("small_candidate_depth")
def test_candidates_have_the_highest_recency_weighted_sums():
    seed_weights = POSITIVES * 0.7 ** compute_recency_ranks(POSITIVES, AGES)
    scores = seed_weights @ compute_dense_weights(POSITIVES)
    candidates = retrieve_candidate_sets(TransitionRetriever.fit(DATA, CONTEXT), DATA.histories)
    for row, items in zip(scores, candidates, strict=True):
        np.testing.assert_allclose(np.sort(row[list(items)]), np.sort(row)[-3:], rtol=1e-5)


def test_fit_returns_none_without_timestamps_or_impressions():
    rows = [("u", "a", 1, 0), ("u", "b", 1, 1)]
    assert TransitionRetriever.fit(create_training_data(rows, kind="none"), CONTEXT) is None
    assert ExposureTransitionRetriever.fit(create_training_data(rows), CONTEXT) is None
