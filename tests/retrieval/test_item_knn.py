"""Item-kNN against its dense formulas."""

from dataclasses import replace
from types import SimpleNamespace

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
    select_top_sets,
)

from recns.retrieval import item_knn
from recns.retrieval.exposure import ExposureKNNRetriever
from recns.retrieval.item_knn import ItemKNNRetriever

DATA, POSITIVES, IMPRESSIONS, AGES = create_random_data()
EMBEDDINGS = np.random.default_rng(0).normal(size=(POSITIVES.shape[1], 4)).astype(np.float32)
KNN_CONTEXT = replace(CONTEXT, retrievers={"vectors": SimpleNamespace(items=EMBEDDINGS)})


def count_dense_pairs(mask):
    """Return s(i, j) and p(i, j) of the retriever's docstring."""
    matrix, off_diagonal = mask.astype(float), 1 - np.eye(mask.shape[1])
    normalized = matrix / matrix.sum(axis=1, keepdims=True)
    return matrix.T @ matrix * off_diagonal, matrix.T @ normalized * off_diagonal


def compute_dense_weights(mask):
    (shared_counts, paths), user_counts = count_dense_pairs(mask), mask.sum(axis=0)
    units = EMBEDDINGS / np.linalg.norm(EMBEDDINGS, axis=1, keepdims=True)
    affinity = shared_counts**0.8 * paths**0.5 * np.exp(3 * units @ units.T)
    return {
        "affinity": affinity / np.outer(user_counts, user_counts**0.8),
        "cosine": shared_counts / np.sqrt(np.outer(user_counts, user_counts)),
    }


@pytest.mark.parametrize(
    ("retriever_class", "positives", "impressions"),
    [
        (ItemKNNRetriever, POSITIVES, IMPRESSIONS),
        (ExposureKNNRetriever, POSITIVES | IMPRESSIONS, None),
    ],
)
def test_features_match_the_dense_formulas(monkeypatch, retriever_class, positives, impressions):
    monkeypatch.setattr(item_knn, "ITEM_BATCH_SIZE", 4)
    seeds = {"positives_now": positives * 0.5**AGES}
    for name, mask in (("positives", positives), ("impressions", impressions)):
        if mask is not None:
            seeds |= {name: mask, f"{name}_recent": mask / (1 + compute_recency_ranks(mask, AGES))}
    expected = {
        f"{channel}_{name}": np.log1p(100 * seed_weights @ weights)
        for channel, weights in compute_dense_weights(positives).items()
        for name, seed_weights in seeds.items()
    }
    actual = compute_feature_matrices(retriever_class.fit(DATA, KNN_CONTEXT), DATA.histories)
    assert set(actual) == set(expected)
    assert_features_close(actual, expected)


@pytest.mark.usefixtures("small_candidate_depth")
def test_candidates_have_the_highest_recency_weighted_affinity():
    affinity = compute_dense_weights(POSITIVES)["affinity"]
    from_positives, from_impressions = (
        select_top_sets(mask / np.sqrt(1 + compute_recency_ranks(mask, AGES)) @ affinity, count)
        for mask, count in ((POSITIVES, 6), (IMPRESSIONS, 2))
    )
    actual = retrieve_candidate_sets(ItemKNNRetriever.fit(DATA, KNN_CONTEXT), DATA.histories)
    assert actual == list(map(set.union, from_positives, from_impressions))


def test_pruning_prefers_neighbours_that_are_recently_active(monkeypatch):
    monkeypatch.setattr(item_knn, "NEIGHBOR_COUNT", 3)
    decayed_counts = (POSITIVES * 0.5 ** (AGES / 2)).sum(axis=0)
    priorities = np.sqrt(decayed_counts + 0.01) / POSITIVES.sum(axis=0)
    edges = ItemKNNRetriever.fit(DATA, KNN_CONTEXT).graph.neighbors
    actual = list(map(set, np.split(edges.values, edges.offsets[1:-1])))
    assert actual == select_top_sets(count_dense_pairs(POSITIVES)[1] * priorities, 3)


def test_items_are_neighbours_within_the_window_on_both_sides(monkeypatch):
    monkeypatch.setattr(item_knn, "WINDOW", 2)
    data = create_training_data([("u", item, 1, item) for item in range(len(EMBEDDINGS))])
    (edges, weights), positions = ItemKNNRetriever.fit(data, KNN_CONTEXT).graph, data.items.ids.raw
    is_outgoing = positions[edges.row_indices] == 6
    assert sorted(positions[edges.values[is_outgoing]]) == [4, 5, 7, 8]
    assert weights[is_outgoing, 1].tolist() == [1] * 4
