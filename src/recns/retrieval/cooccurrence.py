"""Counts co-occurrences within a window of users' sequences, and keeps each item's top ones."""

import numpy as np

from recns.kernels import Floats, Ints, kernel
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.parallel import get_index_buffer, iterate_batches
from recns.kernels.ragged import RaggedArray, group_indices
from recns.kernels.top_k import EMPTY_KEY, get_min_score, push_top_k

ITEM_BATCH_SIZE = 1024
FULL_BUDGET_ITEMS, MIN_BUDGET_FRACTION = 100_000, 0.25
"""A larger catalogue gets the edge budget of this many items, or of this fraction of its own."""


def count_cooccurrences(
    sequences: RaggedArray,
    gap_weights: Floats,
    row_weights: Floats,
    priorities: Floats,
    neighbor_count: int,
    mix: float,
    budget_fraction: float = 1,
) -> WeightedAdjacency:
    """weight(i, j) = the sum of row_weights[row] * gap_weights[j's position - i's], in 2 channels.

    The middle row of `gap_weights` is the gap 0, and gaps beyond its rows count nothing. Each item
    keeps the neighbours j with the highest (first channel + mix * second) * priorities[j].
    """
    item_count, rows = len(priorities), sequences.row_indices
    occurrences = group_indices(sequences.values, item_count)
    inputs = [np.ascontiguousarray(part, "f") for part in (gap_weights, row_weights, priorities)]
    limits = get_capacities(occurrences.lengths, min(neighbor_count, item_count), budget_fraction)
    # Pages that are never written to cost no memory, so the unused capacity is free.
    neighbors, weights = np.empty(limits.sum(), np.int32), np.empty((limits.sum(), 2), np.float32)

    def count_batch(items: Ints) -> tuple[Ints, Ints, Floats]:
        buffer = get_index_buffer(item_count)
        return _count_pairs(items, limits, occurrences, sequences, rows, *inputs, mix, buffer)

    lengths, end, items = [], 0, np.arange(item_count, dtype=np.int32)
    for batch_lengths, *edges in iterate_batches(count_batch, items, ITEM_BATCH_SIZE):
        lengths.append(batch_lengths)
        start, end = end, end + batch_lengths.sum()
        neighbors[start:end], weights[start:end] = edges
    lists = RaggedArray.from_lengths(np.concatenate(lengths), neighbors[:end])
    return WeightedAdjacency(lists, weights[:end])


def get_capacities(counts: Ints, neighbor_count: int, budget_fraction: float) -> Ints:
    """Return each item's neighbour limit. Over the budget, it is proportional to sqrt(count)."""
    active_count, roots = np.count_nonzero(counts), np.sqrt(counts)
    budget_items = max(FULL_BUDGET_ITEMS, MIN_BUDGET_FRACTION * active_count)
    budget = budget_fraction * neighbor_count * budget_items
    if neighbor_count * active_count <= budget:
        return neighbor_count * (counts > 0)
    return np.ceil(roots * budget / roots.sum()).clip(max=neighbor_count).astype(np.int64)


@kernel
def _count_pairs(
    items: Ints,
    capacities: Ints,
    occurrences: RaggedArray,
    sequences: RaggedArray,
    rows: Ints,
    gap_weights: Floats,
    row_weights: Floats,
    priorities: Floats,
    mix: float,
    indices: Ints,
) -> tuple[Ints, Ints, Floats]:
    capacity, edge_count, window = 0, 0, len(gap_weights) // 2
    for item in items:
        capacity += capacities[item]
    lengths, neighbors = np.zeros(len(items), np.int32), np.empty(capacity, np.int32)
    weights = np.empty((capacity, 2), np.float32)
    others, sums = np.empty(len(indices), np.int32), np.empty((len(indices), 2), np.float32)
    for batch_row, item in enumerate(items):
        count = 0
        for center in occurrences.values[occurrences.offsets[item] : occurrences.offsets[item + 1]]:
            row = rows[center]
            first, second = row_weights[row, 0], row_weights[row, 1]
            start = max(sequences.offsets[row], center - window)
            for position in range(start, min(sequences.offsets[row + 1], center + window + 1)):
                other = np.uint32(sequences.values[np.uint32(position)])
                gap, free = np.uint32(position - center + window), np.uint32(count)
                others[free], sums[free, 0], sums[free, 1] = other, 0, 0
                is_new = indices[other] < 0
                indices[other] = count if is_new else indices[other]
                count += is_new
                sums[np.uint32(indices[other]), 0] += first * gap_weights[gap, 0]
                sums[np.uint32(indices[other]), 1] += second * gap_weights[gap, 1]
        heap, threshold = np.empty((1, max(1, capacities[item])), np.int64), np.float32(0)
        for index in range(heap.shape[1]):
            heap[0, index] = EMPTY_KEY
        for index in range(count):
            score = np.float32((sums[index, 0] + mix * sums[index, 1]) * priorities[others[index]])
            if score >= threshold and others[index] != item:
                push_top_k(heap, 0, others[index], score)
                threshold = get_min_score(heap, 0)
        for key in heap[0, : capacities[item]]:
            if key != EMPTY_KEY:
                neighbors[edge_count] = ~key
                index = indices[neighbors[edge_count]]
                weights[edge_count, 0], weights[edge_count, 1] = sums[index, 0], sums[index, 1]
                edge_count += 1
                lengths[batch_row] += 1
        for index in range(count):
            indices[others[index]] = -1
    return lengths, neighbors[:edge_count], weights[:edge_count]
