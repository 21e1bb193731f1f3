"""The index's counts against loops over the groups of events."""

import numpy as np
import pytest

from recns.kernels.ragged import RaggedArray
from recns.retrieval.event_index import HALF_LIVES, LONG_HALF_LIFE, SHORT_HALF_LIFE, EventIndex
from recns.retrieval.session import WINDOW, SessionRetriever

ITEM_COUNT, MAX_GAP, SEEDS = 12, 0.05, [3, 7]


@pytest.fixture(params=range(3))
def columns(request):
    rng = np.random.default_rng(request.param)
    items, keys = rng.integers(ITEM_COUNT, size=300, dtype=np.int32), rng.integers(6, size=300)
    return items, np.sort(rng.uniform(0, 3, 300)), keys * 2 + keys % 2


def build_index_in_parts(items, times, keys):
    index = EventIndex(items[:100], times[:100], keys[:100], MAX_GAP)
    for rows in np.array_split(np.arange(100, 300), 9):
        index.append(items[rows], times[rows], keys[rows])
    return index


def split_groups(times, keys, now):
    for key in np.unique(keys):
        rows = np.flatnonzero((keys == key) & (times <= now))
        yield from np.split(rows, np.flatnonzero((np.diff(times[rows]) > MAX_GAP) * key % 2) + 1)


@pytest.mark.parametrize("now", [1.0, 2.5, 4.0])
def test_item_counts_include_only_events_up_to_the_request(columns, now):
    (items, times, _), index = columns, build_index_in_parts(*columns)
    candidates = RaggedArray.from_lists([np.arange(ITEM_COUNT + 1)])
    actual = index.count_items(index.get_heads(now + 0.2), np.array([now]), candidates)
    for counts, half_life in zip(actual, HALF_LIVES.values(), strict=True):
        weights = 0.5 ** ((now - times) / half_life) * (times <= now)
        expected = np.bincount(items, weights, ITEM_COUNT + 1)
        np.testing.assert_allclose(counts, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("now", [1.0, 2.5, 4.0])
def test_neighbor_probabilities_match_a_loop(columns, now):
    (items, times, keys), index = columns, build_index_in_parts(*columns)
    gap_weights, seeds = SessionRetriever.gap_weights, RaggedArray.from_lists([np.array(SEEDS)])
    heads = index.get_heads(now + 0.2)
    ((offsets, neighbors), probabilities), _ = index.count_neighbors(
        heads, np.array([now]), seeds, gap_weights, ITEM_COUNT
    )
    for seed_row, seed in enumerate(SEEDS):
        sums, totals = np.zeros((ITEM_COUNT, 5)), np.full(5, 0.3)
        for group in split_groups(times, keys, now):
            for position in np.flatnonzero(items[group] == seed):
                gaps = np.arange(len(group)) - position
                near, gaps = items[group][abs(gaps) <= WINDOW], gaps[abs(gaps) <= WINDOW]
                age, overlap = now - times[group[position]], len(set(near) & set(SEEDS) - {seed})
                long, short = 0.5 ** (age / np.array([LONG_HALF_LIFE, SHORT_HALF_LIFE]))
                weights = np.array([long, long, long, short, long * overlap**2]) / len(near) ** 0.5
                totals += weights
                for item, gap in zip(near[gaps != 0], gaps[gaps != 0], strict=True):
                    row = gap_weights[gap + WINDOW]
                    sums[item] += weights * [*row, row[0], 1]
        entries = slice(*offsets[seed_row : seed_row + 2])
        actual = np.zeros_like(sums)
        actual[neighbors[entries]] = probabilities[entries]
        np.testing.assert_allclose(actual, sums / totals, rtol=1e-4, atol=1e-6)
