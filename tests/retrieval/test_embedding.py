"""The embedding retriever's features, and fold-in of a history."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import QUICK
from retriever_helpers import (
    assert_features_close,
    compute_feature_matrices,
    compute_recency_ranks,
    create_random_data,
    retrieve_candidate_sets,
    select_top_sets,
)

import recns
from recns.kernels.matrices import normalize_rows
from recns.retrieval.embedding import DotProductRetriever, EmbeddingRetriever

DATA, POSITIVES, IMPRESSIONS, AGES = create_random_data()
USERS, ITEMS, FOLD_IN = np.split(
    np.random.default_rng(0).normal(size=(48, 4)).astype(np.float32), [20, 34]
)
RETRIEVER = EmbeddingRetriever(USERS, ITEMS, FOLD_IN)


def test_features_match_the_dense_formulas():
    units, ranks = normalize_rows(ITEMS), compute_recency_ranks(POSITIVES, AGES)
    weights = {"all": 1, "last": ranks == 0, "last_2": 0.7**ranks, "last_10": 0.93**ranks}
    weights["recent"] = 1 / (1 + AGES) ** 2
    seeds = {name: POSITIVES * values for name, values in weights.items()}
    sums = {name: values @ units for name, values in (seeds | {"impressions": IMPRESSIONS}).items()}
    expected = {name: normalize_rows(values) @ units.T for name, values in sums.items()}
    expected |= {"dot": USERS @ ITEMS.T, "cosine": normalize_rows(USERS) @ units.T}
    assert_features_close(compute_feature_matrices(RETRIEVER, DATA.histories), expected)


@pytest.mark.usefixtures("small_candidate_depth")
def test_candidates_have_the_highest_dot_products():
    expected = select_top_sets(USERS @ ITEMS.T, 7, -np.inf)
    assert retrieve_candidate_sets(RETRIEVER, DATA.histories) == expected


@pytest.mark.parametrize(
    ("retriever_class", "weights"),
    [(EmbeddingRetriever, np.ones(3)), (DotProductRetriever, 1 / np.array([6, 5, 4]))],
)
def test_fold_in_is_recency_weighted_only_without_a_ranker(retriever_class, weights):
    items = np.array([3, 9, 4])
    history = DATA.histories.take(np.array([-1], np.int32)).append_items(items)
    expected = 3**0.5 * weights / weights.sum() @ FOLD_IN[items] @ ITEMS.T
    features = compute_feature_matrices(retriever_class(USERS, ITEMS, FOLD_IN), history)
    np.testing.assert_allclose(features["dot"][0], expected, atol=1e-5)


def test_fold_in_equals_the_trained_embedding_except_for_shrinkage(shop, monkeypatch):
    history = shop[0].to_frame().query("user_id == 'shopper-2' and clicked == 1")["item_id"]
    events = replace(shop[0], timestamps=None)
    shrunk = recns.fit(events, **QUICK).state
    monkeypatch.setattr("recns.nn.fold_in.HISTORY_SHRINKAGE", 0)
    unshrunk = recns.fit(events, **QUICK)
    trained, folded = unshrunk.recommend("shopper-2"), unshrunk.recommend(history=history)
    assert trained["item_id"].tolist() == folded["item_id"].tolist()
    np.testing.assert_allclose(trained["score"], folded["score"], atol=1e-4)

    actual, unshrunk_rows = (
        state.pipeline.embeddings.fold_in[shrunk.has_embedding]
        for state in (shrunk, unshrunk.state)
    )
    user_counts = shrunk.pipeline.popularity.user_counts[shrunk.has_embedding, None]
    expected = unshrunk_rows * user_counts / (user_counts + 4)
    scale = np.linalg.norm(actual) / np.linalg.norm(expected)
    np.testing.assert_allclose(actual, scale * expected, atol=1e-5)
    assert 1 < scale < 1.5
