from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recns.kernels.ragged import RaggedArray
from recns.retrieval import cooccurrence
from recns.retrieval.cooccurrence import count_cooccurrences, get_capacities


@given(st.integers(0, 999), st.integers(1, 12))
def test_counts_match_nested_loops(seed, neighbor_count):
    rng = np.random.default_rng(seed)
    sequences = [rng.integers(12, size=rng.integers(9)) for _ in range(10)]
    gap_weights, row_weights, priorities = rng.random((7, 2)), rng.random((10, 2)), rng.random(12)
    expected = np.zeros((12, 12, 2))
    for row, sequence in enumerate(sequences):
        for (start, source), (end, target) in product(enumerate(sequence), repeat=2):
            if source != target and abs(end - start) <= 3:
                expected[source, target] += row_weights[row] * gap_weights[end - start + 3]
    edges, weights = count_cooccurrences(
        RaggedArray.from_lists(sequences), gap_weights, row_weights, priorities, neighbor_count, 0.5
    )
    np.testing.assert_allclose(weights, expected[edges.row_indices, edges.values], rtol=1e-5)
    for item, scores in enumerate(expected @ [1, 0.5] * priorities):
        top_items = {other for other in np.argsort(-scores)[:neighbor_count] if scores[other]}
        assert set(edges.values[edges.row_indices == item]) == top_items


def test_large_catalogue_divides_the_edge_budget_and_keeps_the_highest_weights(monkeypatch):
    rng = np.random.default_rng(0)
    sequences = RaggedArray.from_lists([rng.zipf(1.3, 30) % 100 for _ in range(300)])
    arguments = sequences, np.ones((61, 2)), rng.random((300, 2)), np.ones(100), 40, 0
    full = count_cooccurrences(*arguments)
    monkeypatch.setattr(cooccurrence, "FULL_BUDGET_ITEMS", 10)
    edges, weights = count_cooccurrences(*arguments)
    assert len(edges.values) < 0.3 * len(full.neighbors.values)
    assert edges.lengths[1] > 3 * np.median(edges.lengths) > 0
    for item, length in enumerate(edges.lengths):
        expected = np.sort(full.weights[full.neighbors.row_indices == item, 0])[::-1][:length]
        assert sorted(weights[edges.row_indices == item, 0], reverse=True) == expected.tolist()


@pytest.mark.parametrize(
    ("budget_fraction", "expected"), [(1, [0, 10, 10, 10]), (0.5, [0, 2, 4, 10])]
)
def test_capacities_over_the_budget_follow_the_square_root(monkeypatch, budget_fraction, expected):
    monkeypatch.setattr(cooccurrence, "FULL_BUDGET_ITEMS", 4)
    assert get_capacities(np.array([0, 1, 4, 49]), 10, budget_fraction).tolist() == expected
