"""CPU kernels for ops/sampling.py, which documents them."""

import numpy as np
from numba import njit, prange

from recns.kernels import Floats, Ints, kernel, parallel_kernel
from recns.kernels.random import random_below, random_unit
from recns.nn.hardware.devices import RaggedTensor

BLOCK_SIZE = 256
"""The number of batch rows that share one temporary buffer."""


@njit(inline="always")
def _bisect(values: Ints, slope: int, bounds: Ints, counts: Ints) -> None:
    """For each bound, count the sorted `values` with value - slope * index <= bound.

    The binary searches run in lockstep and in narrow types, so that the compiler vectorizes them.
    """
    counts[:] = 0
    size = len(values)
    while size:
        half = np.uint32(max(1, size >> 1))
        for column in range(len(bounds)):
            index = np.uint32(counts[column] + half - np.uint32(1))
            value = values.dtype.type(values[index] - slope * index)
            counts[column] += half * np.uint32(value <= bounds[column])
        size -= int(half)


@parallel_kernel
def sample_uniform(
    positives: RaggedTensor, item_count: int, users: Ints, key: int, count: int
) -> Ints:
    offsets, lengths, items, _ = positives
    samples = np.empty((len(users), count), np.int32)
    for block in prange((len(users) + BLOCK_SIZE - 1) // BLOCK_SIZE):
        ranks, skipped = np.empty(count, np.int32), np.empty(count, np.uint32)
        for row in range(BLOCK_SIZE * block, min(BLOCK_SIZE * (block + 1), len(users))):
            start, length = offsets[users[row]], lengths[users[row]]
            for column in range(count):
                ranks[column] = random_below(key, row * count + column, item_count - length)
            _bisect(items[start : start + length], 1, ranks, skipped)
            for column in range(count):
                samples[row, column] = ranks[column] + skipped[column]
    return samples


@parallel_kernel
def sample_weighted(
    positives: RaggedTensor, prefix_sums: tuple[Ints, ...], users: Ints, key: int, count: int
) -> Ints:
    offsets, lengths, _, _ = positives
    item_sums, positive_sums, differences = prefix_sums
    samples = np.empty((len(users), count), np.int32)
    for block in prange((len(users) + BLOCK_SIZE - 1) // BLOCK_SIZE):
        first_row, end_row = BLOCK_SIZE * block, min(BLOCK_SIZE * (block + 1), len(users))
        block_targets = np.empty((end_row - first_row, count), np.int64)
        skipped = np.empty(count, np.uint32)
        for row in range(first_row, end_row):
            start, targets = offsets[users[row]], block_targets[row - first_row]
            end, base = start + lengths[users[row]], positive_sums[start]
            total = item_sums[-1] - (positive_sums[end] - base)
            for column in range(count):
                targets[column] = random_below(key, row * count + column, total) - base
            _bisect(differences[start:end], 0, targets, skipped)
            for column in range(count):
                targets[column] += positive_sums[start + skipped[column]]
        block_samples = samples[first_row:end_row].ravel().view(np.uint32)
        _bisect(item_sums[1:], 0, block_targets.ravel(), block_samples)
    return samples


@parallel_kernel
def sample_from_rows(pools: RaggedTensor, users: Ints, key: int, count: int) -> Ints:
    offsets, lengths, items, _ = pools
    samples = np.empty((len(users), count), np.int32)
    for row in prange(len(users)):
        start, length = offsets[users[row]], lengths[users[row]]
        for column in range(count):
            index = start + random_below(key, row * count + column, length)
            samples[row, column] = items[np.uint64(index)] if length else -1
    return samples


@parallel_kernel
def sample_columns(prefix_sums: Floats, key: int, count: int) -> Ints:
    samples, width = np.empty((len(prefix_sums), count), np.int64), prefix_sums.shape[1]
    for row in prange(len(prefix_sums)):
        for index in range(count):
            target = np.float32(random_unit(key, row * count + index)) * prefix_sums[row, width - 1]
            selected = np.int32(0)
            for column in range(width - 1):
                selected += np.int32(prefix_sums[row, column] < target)
            samples[row, index] = selected
    return samples


@parallel_kernel
def select_impressions(
    impressions: RaggedTensor, scores: Floats, users: Ints, candidates: Ints, betas: Ints
) -> Ints:
    offsets, lengths, items, _ = impressions
    selected = np.full(len(users), -1, np.int32)
    row_offsets = np.searchsorted(users, np.arange(len(lengths) + 1))
    for user in prange(len(lengths)):
        start, end = offsets[user], offsets[user] + lengths[user]
        if start == end:
            continue
        user_items, user_scores = items[start:end], scores[start:end]
        top_item = user_items[np.argmax(user_scores)]
        ranks = np.empty(candidates.shape[1], np.uint32)
        for row in range(row_offsets[user], row_offsets[user + 1]):
            _bisect(user_items, 0, candidates[row], ranks)
            match_count = 0
            for column in range(len(ranks)):
                ranks[column] *= user_items[max(1, ranks[column]) - 1] == candidates[row, column]
                match_count += ranks[column] > 0
            selected[row] = top_item
            if match_count > (0 if betas[user] else 1):
                selected[row] = user_items[_find_weighted_argmax(user_scores, ranks, betas[user])]
    return selected


@kernel
def _find_weighted_argmax(scores: Floats, ranks: Ints, fixed_beta: int) -> int:
    """`ranks` holds each candidate's 1-based index among the impressions, or 0 if it is none."""
    is_candidate = np.zeros(len(scores) + 1, np.bool_)
    is_candidate[ranks] = True
    beta = fixed_beta or is_candidate[1:].sum()
    return int(np.argmax(np.where(is_candidate[1:], beta * scores, scores)))
