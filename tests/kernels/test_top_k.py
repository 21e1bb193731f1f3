import numpy as np
import pytest

from recns.kernels.parallel import get_index_buffer
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, merge_heaps, select_first_k, select_top_k, sort_heaps

USER_COUNT, ITEM_COUNT = 5, 30


@pytest.mark.parametrize("k", [1, 4, 7, ITEM_COUNT])
def test_selection_matches_a_full_sort(k):
    rng = np.random.default_rng(k)
    scores = rng.integers(-3, 4, (USER_COUNT, ITEM_COUNT)).astype(np.float32) / 2
    candidates = [rng.permutation(ITEM_COUNT)[: 6 * user] for user in range(USER_COUNT)]
    excluded = [rng.permutation(ITEM_COUNT)[:8] for _ in range(USER_COUNT)]
    allowed, ranking = rng.random(ITEM_COUNT) < 0.8, rng.permutation(ITEM_COUNT)
    top_k_filter = TopKFilter(allowed, RaggedArray.from_lists(excluded), k)
    items = RaggedArray.from_lists(candidates)

    top_heaps = select_top_k(items, scores[items.row_indices, items.values], top_k_filter)
    first_heaps = select_first_k(ranking, top_k_filter)
    top_items, top_scores = sort_heaps(top_heaps)
    merged = merge_heaps([top_heaps, first_heaps], ITEM_COUNT)

    for user in range(USER_COUNT):
        eligible = set(np.flatnonzero(allowed)) - set(excluded[user])
        expected = sorted(eligible & set(candidates[user]), key=lambda i: (-scores[user, i], i))[:k]
        assert top_items[user].tolist() == expected + [-1] * (k - len(expected))
        assert top_scores[user, : len(expected)].tolist() == scores[user, expected].tolist()
        expected_first = [item for item in ranking if item in eligible][:k]
        assert set(sort_heaps(first_heaps)[0][user]) - {-1} == set(expected_first)
        merged_items = merged.values[merged.row_indices == user]
        assert sorted(merged_items) == sorted({*expected, *expected_first})
    assert (get_index_buffer(ITEM_COUNT) == -1).all()
