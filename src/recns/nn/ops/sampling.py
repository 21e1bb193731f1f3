"""Sampling items for each row of a batch. No function here is differentiable.

The generator is counter-based: a sample depends on `key` and its index only, on every device.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from recns.kernels.random import SPLITMIX_INCREMENT, SPLITMIX_MULTIPLIERS
from recns.nn.hardware.devices import RaggedTensor
from recns.nn.ops.compiled import sampling as kernels
from recns.nn.ops.compiled import use_cpu_kernel


@use_cpu_kernel(kernels.sample_uniform)
def sample_uniform(
    positives: RaggedTensor, item_count: int, users: Tensor, key: int, count: int
) -> Tensor:
    """Uniform over each user's unclicked items. It selects by rank, so it rejects no sample."""
    starts, items = positives.offsets[users, None], positives.values
    ranks = _random_below(key, item_count - positives.lengths[users], count)
    skipped = _bisect_rows(positives, users, lambda index: items[index] - (index - starts) <= ranks)
    return (ranks + skipped).int()


@use_cpu_kernel(kernels.sample_weighted)
def sample_weighted(
    positives: RaggedTensor, prefix_sums: tuple[Tensor, ...], users: Tensor, key: int, count: int
) -> Tensor:
    """Like `sample_uniform`, with item weights.

    `prefix_sums` holds those of the weights over the items and over `positives.values`, and their
    difference at each positive: the weight of the user's unclicked items before it, minus that of
    all earlier users' positives.
    """
    item_sums, positive_sums, differences = prefix_sums
    starts, lengths = positives.offsets[users], positives.lengths[users]
    totals = item_sums[-1] - (positive_sums[starts + lengths] - positive_sums[starts])
    targets = _random_below(key, totals, count) - positive_sums[starts, None]
    skipped = _bisect_rows(positives, users, lambda index: differences[index] <= targets)
    targets += positive_sums[starts[:, None] + skipped]
    return torch.searchsorted(item_sums[1:], targets, right=True, out_int32=True)


@use_cpu_kernel(kernels.sample_from_rows)
def sample_from_rows(pools: RaggedTensor, users: Tensor, key: int, count: int) -> Tensor:
    """Uniform over each user's row of `pools`, with replacement, or -1 if the row is empty."""
    lengths, last_index = pools.lengths[users], len(pools.values) - 1
    indices = pools.offsets[users, None] + _random_below(key, lengths, count)
    return torch.where(lengths[:, None] > 0, pools.values[indices.clamp(max=last_index)], -1)


@use_cpu_kernel(kernels.sample_columns)
def sample_columns(prefix_sums: Tensor, key: int, count: int) -> Tensor:
    """Sample columns of each row with replacement, given the prefix sums of their weights."""
    uniform = _random_unit(key, len(prefix_sums), count, prefix_sums.device).float()
    columns = torch.searchsorted(prefix_sums, uniform * prefix_sums[:, -1:])
    return columns.clamp(max=prefix_sums.shape[1] - 1)


@use_cpu_kernel(kernels.select_impressions)
def select_impressions(
    impressions: RaggedTensor, scores: Tensor, users: Tensor, candidates: Tensor, betas: Tensor
) -> Tensor:
    """For each row, argmax over its user's impressions j of beta_j * score_j, or -1.

    beta_j is 1 unless j is a candidate. Then it is betas[user], or if that is 0, the number of
    distinct impressions among the candidates. `users` is sorted, and `impressions` is unpadded.
    """
    starts, lengths = impressions.offsets[users, None], impressions.lengths[users, None]
    items, last_index = impressions.values, len(scores) - 1
    candidates, width = candidates.sort(dim=1).values, candidates.shape[1]
    ranks = _bisect_rows(impressions, users, lambda index: items[index] < candidates)
    indices = (starts + ranks).clamp(max=last_index)
    is_impression = (ranks < lengths) & (items[indices] == candidates)
    is_impression[:, 1:] &= candidates[:, 1:] != candidates[:, :-1]
    beta = betas[users, None]
    beta = torch.where(beta > 0, beta, is_impression.sum(dim=1, keepdim=True))

    # The best impression that is not a candidate is among the user's top width + 1.
    order = scores.argsort(descending=True, stable=True)
    rows = torch.repeat_interleave(impressions.lengths, output_size=len(scores))
    top_ranks = torch.arange(width + 1, device=users.device)
    top = order[rows[order].argsort(stable=True)][(starts + top_ranks).clamp(max=last_index)]
    columns = torch.searchsorted(candidates, items[top]).clamp(max=width - 1)
    is_not_candidate = (top_ranks < lengths) & (candidates.gather(1, columns) != items[top])

    objective = torch.cat([scores[indices] * beta, scores[top]], dim=1)
    objective.masked_fill_(~torch.cat([is_impression, is_not_candidate], dim=1), -torch.inf)
    best = torch.cat([indices, top], dim=1).gather(1, objective.argmax(dim=1, keepdim=True))
    return torch.where(lengths > 0, items[best], -1).squeeze(1)


def _bisect_rows(rows: RaggedTensor, users: Tensor, test: Callable[[Tensor], Tensor]) -> Tensor:
    """Count the indices of each user's row that pass `test`, which must be a prefix of the row."""
    starts, lengths = rows.offsets[users, None], rows.lengths[users, None]
    counts = torch.zeros_like(starts)
    for bit in reversed(range(rows.max_length.bit_length())):
        next_counts = counts + (1 << bit)
        indices = (starts + next_counts - 1).clamp(max=len(rows.values) - 1)
        counts = torch.where((next_counts <= lengths) & test(indices), next_counts, counts)
    return counts


def _random_below(key: int, bounds: Tensor, count: int) -> Tensor:
    return (_random_unit(key, len(bounds), count, bounds.device) * bounds[:, None]).long()


def _random_unit(key: int, row_count: int, count: int, device: torch.device) -> Tensor:
    """`random_unit` for counters from 0. int64 wraps like uint64, but its shift is arithmetic."""

    def shift_right(words: Tensor, bits: int) -> Tensor:
        return (words >> bits) & ((1 << 64 - bits) - 1)

    counters = torch.arange(row_count * count, device=device).view(row_count, count)
    words = counters * (SPLITMIX_INCREMENT - 2**64) + key
    for bits, multiplier in zip((30, 27), SPLITMIX_MULTIPLIERS, strict=True):
        words = (words ^ shift_right(words, bits)) * (multiplier - 2**64)
    return shift_right(words ^ shift_right(words, 31), 11).double() * 2.0**-53
