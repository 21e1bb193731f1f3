"""Uniform sampling from each user's region, without materializing the regions.

A region holds the items more than `inner` and at most `outer` hops from the user. Each user gets
a pool, a uniformly random subset of the region, in one of two ways:

1. The items are shuffled into shards, and the users into as many groups. A search from a shard's
   items finds which of them lie in the region of each user of its group.
2. Users with too few hits have small regions. A search from those users finds the whole region.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import get_num_threads, prange
from scipy.sparse import csr_array, diags_array

from recns.kernels import Ints, parallel_kernel
from recns.kernels.ragged import RaggedArray
from recns.kernels.random import generate_key, random_below
from recns.nn.graph import search
from recns.nn.graph.search import (
    WORD_BITS,
    advance_search,
    count_trailing_zeros,
    create_search_state,
    restart_search,
)

REGIONS = "adjacent", "intermediate", "distant"
UNBOUNDED = 0
MIN_SHARD_SIZE, MIN_HITS = 2048, 20
LOCALITY_BLOCK_SIZE = 1 << 15
"""This many consecutive users share a few shards, whose embeddings then stay in the CPU cache."""
PATH_SCORE_BLOCK_SIZE = 1024
Graph = tuple[RaggedArray, RaggedArray]
"""Each user's items, and each item's users."""
HopRange = tuple[int, int]


class NegativePools(NamedTuple):
    """User u's pool is items[offsets[u] :][: lengths[u]], with capacity up to offsets[u + 1].

    Unlike a RaggedArray it is padded: threads refill the pools in place, without knowing their
    lengths in advance. A RaggedTensor reads the same layout, so the CPU needs no compacted copy.
    """

    offsets: Ints
    lengths: Ints
    items: Ints

    @classmethod
    def allocate(cls, capacities: Ints) -> "NegativePools":
        offsets = np.concatenate([[0], np.cumsum(capacities, dtype=np.int64)])
        return cls(offsets, np.zeros(len(capacities), np.int64), np.empty(offsets[-1], np.int32))


def get_hop_range(region: str, hops: int) -> HopRange:
    """Return the (inner, outer) distances of a region. Positives, at distance 1, are in none."""
    hop_ranges = (1, hops - 2), (hops - 2, hops), (hops, UNBOUNDED)
    return hop_ranges[REGIONS.index(region)]


def fill_pools(
    pools: NegativePools, graph: Graph, hop_range: HopRange, rng: np.random.Generator
) -> None:
    """Refill every user's pool from their region. A pool stays empty only if the region is."""
    capacities, item_count = np.diff(pools.offsets), len(graph[1].offsets) - 1
    pools.lengths[:] = 0
    if hop_range[0] == hop_range[1]:
        return
    users = np.flatnonzero(capacities).astype(np.int32)
    # Larger shards cost every user more, and smaller ones leave more users to the second search.
    shard_count = max(1, round(item_count / max(MIN_SHARD_SIZE, 10 * item_count**0.5)))
    groups, items = _group_users(users, shard_count, rng), rng.permutation(item_count)
    _search_shards(*graph, *hop_range, groups, items.astype(np.int32), pools, generate_key(rng))
    if shard_count > 1:
        underfilled = users[pools.lengths[users] < np.minimum(capacities[users], MIN_HITS)]
        _search_users(*graph, *hop_range, underfilled, pools, generate_key(rng), get_num_threads())


def count_region_items(graph: Graph, hop_range: HopRange, users: Ints) -> Ints:
    """Return the region size of each of the distinct `users`."""
    empty_pools = NegativePools.allocate(np.zeros(len(graph[0].offsets) - 1, np.int64))
    users = users.astype(np.int32)
    return _search_users(*graph, *hop_range, users, empty_pools, 0, get_num_threads())


def bound_pools(
    pools: NegativePools, positives: csr_array, fraction: float, rng: np.random.Generator
) -> None:
    """Restrict 3-hop pools to the `fraction` of the items with each user's highest path scores.

    The path score is N N^T N, with N = D^-1/2 R D^-1/2. Each user ranks one random shard of the
    items, so the result is exact for a single shard, and an estimate otherwise. A pool is
    unchanged if its region is within the bound.
    """
    left, right = (diags_array(positives.sum(axis=axis).clip(min=1) ** -0.5) for axis in (1, 0))
    normalized = (left @ positives @ right).astype(np.float32)
    transposed, shard_count = normalized.T.tocsr(), max(1, positives.shape[1] // MIN_SHARD_SIZE)
    users, items = map(rng.permutation, positives.shape)
    for shard in range(shard_count):
        shard_items, group = items[shard::shard_count], users[shard::shard_count]
        similarities = (transposed[shard_items] @ normalized).T.tocsr()
        k = math.ceil(fraction * len(shard_items))
        for block in np.array_split(group, len(group) // PATH_SCORE_BLOCK_SIZE + 1):
            scores = (normalized[block] @ similarities).toarray()
            scores[positives[block][:, shard_items].nonzero()] = 0
            exceeds_bound = np.count_nonzero(scores, axis=1) > k
            if not exceeds_bound.any():
                continue
            top_k = rng.permuted(np.argpartition(-scores[exceeds_bound], k, axis=1)[:, :k], axis=1)
            for user, columns in zip(block[exceeds_bound], top_k, strict=True):
                pool = pools.items[pools.offsets[user] : pools.offsets[user + 1]][:k]
                pool[:] = shard_items[columns[: len(pool)]]
                pools.lengths[user] = len(pool)


def _group_users(users: Ints, group_count: int, rng: np.random.Generator) -> RaggedArray:
    """Split `users` into consecutive blocks, and each block at random into its own groups."""
    blocks = np.array_split(users, min(group_count, len(users) // LOCALITY_BLOCK_SIZE + 1))
    groups_per_block = map(len, np.array_split(np.arange(group_count), len(blocks)))
    groups = []
    for block, count in zip(map(rng.permutation, blocks), groups_per_block, strict=True):
        groups += [np.sort(block[index::count]) for index in range(count)]
    return RaggedArray.from_lists(groups)


@parallel_kernel
def _search_shards(
    user_edges: RaggedArray,
    item_edges: RaggedArray,
    inner: int,
    outer: int,
    groups: RaggedArray,
    items: Ints,
    pools: NegativePools,
    key: int,
) -> None:
    offsets, lengths, pool_items = pools
    shard_count = len(groups.offsets) - 1
    for shard in prange(shard_count):
        users = groups.values[groups.offsets[shard] : groups.offsets[shard + 1]]
        shard_items = items[shard::shard_count].copy()
        word_count = (len(shard_items) + WORD_BITS - 1) // WORD_BITS
        hits = np.empty((len(users), word_count), np.uint64)
        item_side, user_side = create_search_state(item_edges), create_search_state(user_edges)
        for word in range(word_count):
            sources = shard_items[word * WORD_BITS : (word + 1) * WORD_BITS]
            restart_search(item_side, user_side, sources)
            advance_search(item_edges, user_edges, item_side, user_side, np.int64(0), inner)
            for row, user in enumerate(users):
                hits[row, word] = search.create_bit_mask(len(sources)) & ~user_side.words[user]
            if outer != UNBOUNDED:
                advance_search(item_edges, user_edges, item_side, user_side, inner, outer - 1)
                for row, user in enumerate(users):
                    hits[row, word] &= search.gather_bits(user_edges, user, item_side.words)

        for row, user in enumerate(users):
            first_word = random_below(key, user, word_count)
            index, end = offsets[user], offsets[user + 1]
            for step in range(word_count):
                word = (first_word + step) % word_count
                bits = hits[row, word]
                while bits and index < end:
                    pool_items[index] = shard_items[word * WORD_BITS + count_trailing_zeros(bits)]
                    index += 1
                    bits &= bits - np.uint64(1)
            lengths[user] = index - offsets[user]


@parallel_kernel
def _search_users(
    user_edges: RaggedArray,
    item_edges: RaggedArray,
    inner: int,
    outer: int,
    users: Ints,
    pools: NegativePools,
    key: int,
    thread_count: int,
) -> Ints:
    """Fill the pools of `users` by reservoir sampling, and return the sizes of their regions."""
    offsets, lengths, pool_items = pools
    item_count, region_sizes = len(item_edges.offsets) - 1, np.zeros(len(users), np.int64)
    for thread in prange(thread_count):
        user_side, item_side = create_search_state(user_edges), create_search_state(item_edges)
        inner_words = np.zeros(item_count, np.uint64)
        all_items = np.arange(item_count).astype(np.int32)
        for start in range(thread * WORD_BITS, len(users), thread_count * WORD_BITS):
            sources = users[start : start + WORD_BITS]
            restart_search(user_side, item_side, sources)
            advance_search(user_edges, item_edges, user_side, item_side, np.int64(0), inner)
            for item in item_side.visited[: item_side.visited_count[0]]:
                inner_words[item] = item_side.words[item]
            advance_search(user_edges, item_edges, user_side, item_side, inner, outer)

            visited = item_side.visited[: item_side.visited_count[0]]
            all_bits = search.create_bit_mask(len(sources))
            for item in all_items if outer == UNBOUNDED else visited:
                bits = all_bits if outer == UNBOUNDED else item_side.words[item]
                bits &= ~inner_words[item]
                inner_words[item] = 0
                while bits:
                    row = start + count_trailing_zeros(bits)
                    user, index = users[row], region_sizes[row]
                    capacity = offsets[user + 1] - offsets[user]
                    if index >= capacity:
                        index = random_below(key, user * item_count + item, index + 1)
                    if index < capacity:
                        pool_items[offsets[user] + index] = item
                    region_sizes[row] += 1
                    bits &= bits - np.uint64(1)
            for bit, user in enumerate(sources):
                lengths[user] = min(region_sizes[start + bit], offsets[user + 1] - offsets[user])
    return region_sizes
