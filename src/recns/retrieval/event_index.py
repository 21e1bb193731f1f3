"""An append-only index of events by item and by group, where a group is a session or an order.

Counts are computed from it when they are asked for, as of any time. So a training example and a
live request get exactly the same ones.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from recns.kernels import Floats, Ints, fast_math_kernel, kernel
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.parallel import get_index_buffer
from recns.kernels.ragged import RaggedArray

HALF_LIVES = {"1/168": 1 / 168, "1/21": 1 / 21, "1/2": 1 / 2, "4": 4, "32": 32}
"""In horizons."""
SHORT_HALF_LIFE, LONG_HALF_LIFE = 1, 16
MAX_OCCURRENCES, MAX_STEPS = 1000, 30_000
"""A seed's latest occurrences are read, up to so many, or so many co-occurring events."""
TAIL_COUNT = 1 << 18
PREVIOUS_OF_ITEM, PREVIOUS_IN_GROUP, NEXT_IN_GROUP = range(3)


class Rows(NamedTuple):
    """The indexed events in time order. A link is a row, or -1."""

    items: Ints
    times: Floats
    keys: Ints
    """Each event's group. An odd key's group ends after a gap, and an even key's never does."""
    links: Ints
    counts: Floats
    """The item's decayed count at each half-life, as of this event."""


class EventIndex:
    """Times are in horizons."""

    def __init__(self, items: Ints, times: Floats, keys: Ints, max_gap: float) -> None:
        self.size, self.max_gap, self.rows = 0, max_gap, _allocate_rows(0)
        self.heads, self._tails = np.empty(0, np.int32), np.full(TAIL_COUNT, -1, np.int32)
        self.append(items, times, keys)

    def append(self, items: Ints, times: Floats, keys: Ints) -> None:
        """An event that is older than the latest indexed one takes that one's time."""
        start, end = self.size, self.size + len(items)
        if end > len(self.rows.items):
            grown = _allocate_rows(end + start // 2)
            for new, old in zip(grown, self.rows, strict=True):
                new[:start] = old[:start]
            self.rows = grown
        if (missing := int(items.max(initial=-1)) + 1 - len(self.heads)) > 0:
            self.heads = np.append(self.heads, np.full(missing, -1, np.int32))
        self.rows.items[start:end], self.rows.keys[start:end] = items, keys
        self.rows.times[start:end] = times
        rates = 1 / np.array([*HALF_LIVES.values()])
        _link_rows(self.rows, start, end, self.heads, self._tails, self.max_gap, rates)
        self.size = end

    def get_heads(self, time: float) -> Ints:
        """Return each item's latest row up to `time`."""
        end = int(self.rows.times[: self.size].searchsorted(time, "right"))
        return self.heads if end == self.size else _rewind(self.rows, self.heads, end, self.size)

    def get_latest_items(self, times: Floats, count: int) -> RaggedArray:
        """Return the items of the last `count` events up to each time, with duplicates."""
        ends = self.rows.times[: self.size].searchsorted(times, "right")
        rows = ends[:, None] - np.arange(1, count + 1)
        return RaggedArray.from_lengths(ends.clip(max=count), self.rows.items[rows[rows >= 0]])

    def count_items(self, heads: Ints, times: Floats, items: RaggedArray) -> Floats:
        """Return HALF_LIVES x pairs: the sum of 2^(-age / half-life) as of each row's time."""
        return _count_items(self.rows, heads, times, items, 1 / np.array([*HALF_LIVES.values()]))

    def count_neighbors(
        self, heads: Ints, times: Floats, seeds: RaggedArray, gap_weights: Floats, item_count: int
    ) -> tuple[WeightedAdjacency, Floats]:
        """Return a row of P(item | seed) for each seed, and the seed's decayed count.

        An occurrence of the seed among n events has the weight 2^(-age / half-life) / sqrt(n). The
        channels are: one for each column of `gap_weights`, whose middle row is the seed itself; the
        first again at the short half-life; and one weighted by the other seeds in the group.
        """
        indices = get_index_buffer(item_count)
        *lists, weights, totals = _count_neighbors(
            self.rows, heads, times, seeds, gap_weights, indices
        )
        return WeightedAdjacency(RaggedArray(*lists), weights), totals


def _allocate_rows(size: int) -> Rows:
    columns = np.empty(size, np.int32), np.empty(size), np.empty(size, np.int64)
    return Rows(*columns, np.empty((size, 3), np.int32), np.empty((size, len(HALF_LIVES)), "f"))


@kernel
def _link_rows(
    rows: Rows, start: int, end: int, heads: Ints, tails: Ints, max_gap: float, rates: Floats
) -> None:
    for row in range(start, end):
        rows.times[row] = time = max(rows.times[row], rows.times[max(0, row - 1)])
        key, previous = rows.keys[row], heads[rows.items[row]]
        tail = tails[(key >> 1) % len(tails)]
        if tail >= 0 and (
            rows.keys[tail] != key or (key & 1 and time - rows.times[tail] > max_gap)
        ):
            tail = -1
        if tail >= 0:
            rows.links[tail, NEXT_IN_GROUP] = row
        rows.links[row, PREVIOUS_OF_ITEM], rows.links[row, PREVIOUS_IN_GROUP] = previous, tail
        rows.links[row, NEXT_IN_GROUP] = -1
        heads[rows.items[row]] = tails[(key >> 1) % len(tails)] = row
        for column, rate in enumerate(rates):
            rows.counts[row, column] = 1
            if previous >= 0:
                decay = np.exp2((rows.times[previous] - time) * rate)
                rows.counts[row, column] += rows.counts[previous, column] * decay


@kernel
def _rewind(rows: Rows, heads: Ints, end: int, size: int) -> Ints:
    heads = heads.copy()
    for row in range(size - 1, end - 1, -1):
        heads[rows.items[row]] = rows.links[row, PREVIOUS_OF_ITEM]
    return heads


@njit(inline="always")
def _find_latest(rows: Rows, heads: Ints, item: int, time: float) -> int:
    row = heads[item] if item < len(heads) else -1
    while row >= 0 and rows.times[row] > time:
        row = rows.links[row, PREVIOUS_OF_ITEM]
    return row


@fast_math_kernel
def _count_items(
    rows: Rows, heads: Ints, times: Floats, items: RaggedArray, rates: Floats
) -> Floats:
    counts = np.zeros((len(rates), len(items.values)), np.float32)
    for query, time in enumerate(times):
        for pair in range(items.offsets[query], items.offsets[query + 1]):
            row = _find_latest(rows, heads, items.values[pair], time)
            for column in range(len(rates) if row >= 0 else 0):
                decay = np.exp2(max(-60, (rows.times[row] - time) * rates[column]))
                counts[column, pair] = rows.counts[row, column] * decay
    return counts


@fast_math_kernel
def _count_neighbors(
    rows: Rows, heads: Ints, times: Floats, seeds: RaggedArray, gap_weights: Floats, indices: Ints
) -> tuple[Ints, Ints, Floats, Floats]:
    window, width = len(gap_weights) // 2, gap_weights.shape[1]
    capacity = len(seeds.values) * min(len(indices), MAX_STEPS + len(gap_weights)) + 1
    offsets, totals = (
        np.zeros(len(seeds.values) + 1, np.int32),
        np.zeros(len(seeds.values), np.float32),
    )
    neighbors, sums = np.empty(capacity, np.int32), np.empty((capacity, width + 2), np.float32)
    group, count = np.empty(len(gap_weights), np.int32), 0
    for query, time in enumerate(times):
        own = seeds.values[seeds.offsets[query] : seeds.offsets[query + 1]]
        for seed in range(seeds.offsets[query], seeds.offsets[query + 1]):
            first = count
            for other in own:  # the query's seeds come first in each row, where they are recognised
                indices[other], neighbors[count] = count, other
                sums[count].fill(0)
                count += 1
            row, steps = _find_latest(rows, heads, seeds.values[seed], time), 0
            long_total = short_total = similar_total = np.float32(0.3)
            for _ in range(MAX_OCCURRENCES):
                if row < 0 or steps + len(own) >= MAX_STEPS:
                    break
                low, high, matches = window, window, 0
                for link, step in ((PREVIOUS_IN_GROUP, -1), (NEXT_IN_GROUP, 1)):
                    near, gap = rows.links[row, link], window
                    while near >= 0 and 0 < gap < 2 * window and rows.times[near] <= time:
                        item, gap = rows.items[near], gap + step
                        if indices[item] < 0:
                            indices[item], neighbors[count] = count, item
                            for channel in range(width + 2):
                                sums[count, channel] = 0
                            count += 1
                        group[gap], near = indices[item], rows.links[near, link]
                        if group[gap] < first + len(own) and item != seeds.values[seed]:
                            matches |= 1 << (group[gap] - first)
                    low, high = min(low, gap), max(high, gap)
                age, scale, overlap = time - rows.times[row], (high - low + 1) ** -0.5, 0
                for bit in range(len(own)):
                    overlap += matches >> bit & 1
                long = np.float32(scale * np.exp2(max(-40, -age / LONG_HALF_LIFE)))
                short = np.float32(scale * np.exp2(max(-40, -age / SHORT_HALF_LIFE)))
                similar = np.float32(long * overlap * overlap)
                for gap in range(low, high + 1):
                    if gap != window:
                        for channel in range(width):
                            sums[group[gap], channel] += long * gap_weights[gap, channel]
                        sums[group[gap], width] += short * gap_weights[gap, 0]
                        sums[group[gap], width + 1] += similar
                long_total, short_total = long_total + long, short_total + short
                similar_total, steps = similar_total + similar, steps + high - low
                row = rows.links[row, PREVIOUS_OF_ITEM]
            for index in range(first, count):
                indices[neighbors[index]] = -1
                for channel in range(width):
                    sums[index, channel] /= long_total
                sums[index, width] /= short_total
                sums[index, width + 1] /= similar_total
            offsets[seed + 1], totals[seed] = count, long_total
    return offsets, neighbors[:count], sums[:count], totals
