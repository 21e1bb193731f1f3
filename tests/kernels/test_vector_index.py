"""Vectors hold small integers, so that float32 sums are exact and ties are common."""

import numpy as np
import pytest

from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, sort_heaps
from recns.kernels.vector_index import TILE_SIZE, VectorIndex


@pytest.mark.parametrize(("item_count", "width"), [(3, 5), (64, 16), (TILE_SIZE + 70, 70)])
def test_search_matches_a_full_sort(item_count, width):
    rng = np.random.default_rng(0)
    vectors = rng.integers(-3, 4, (item_count, width)).astype(np.float32)
    queries = rng.integers(-3, 4, (7, width)).astype(np.float32)
    queries[2] = 0
    scores, allowed = queries @ vectors.T, np.arange(item_count) % 5 != 1
    excluded = scores.argmax(axis=1)
    top_k_filter = TopKFilter(allowed, RaggedArray.from_singletons(excluded), 10)
    items, top_scores = sort_heaps(VectorIndex(vectors).search(queries, top_k_filter))
    for user, query in enumerate(queries):
        order = np.argsort(-scores[user], kind="stable")
        expected = order[allowed[order] & (order != excluded[user]) & query.any()][:10].tolist()
        assert items[user].tolist() == expected + [-1] * (10 - len(expected))
        assert top_scores[user, : len(expected)].tolist() == scores[user, expected].tolist()


@pytest.mark.parametrize("width", [5, 16, 32, 64, 70])
def test_scores_and_sums_match_numpy_and_unknown_items_are_zero(width):
    rng = np.random.default_rng(0)
    vectors, queries, weights = (
        rng.integers(-3, 4, shape).astype(np.float32)
        for shape in [(9, width), (3, 2, width), (5, 2)]
    )
    index, vectors[8] = VectorIndex(vectors[:8].copy()), 0
    items = RaggedArray.from_lengths(np.array([3, 0, 2]), np.array([7, 8, 0, 0, 4]))
    expected = np.einsum("iqw,iw->qi", queries[items.row_indices], vectors[items.values])
    np.testing.assert_array_equal(index.score_items(queries, items), expected)
    expected = np.zeros(queries.shape)
    np.add.at(expected, items.row_indices, weights[:, :, None] * vectors[items.values, None])
    np.testing.assert_array_equal(index.sum_vectors(items, weights), expected)
