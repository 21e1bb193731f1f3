"""Exact inner-product search. Sums have a fixed order, so batching does not change a score."""

from functools import cached_property

import numpy as np
from numba import njit

from recns.kernels import Floats, Ints, kernel
from recns.kernels.matrices import allocate_matrix
from recns.kernels.parallel import get_index_buffer
from recns.kernels.ragged import RaggedArray
from recns.kernels.simd import LANES, add_scaled, any_above, dot, load, multiply_four_rows, store
from recns.kernels.top_k import (
    EXCLUDED_INDEX,
    TopKFilter,
    fill_row_indices,
    get_min_score,
    push_top_k,
)

TILE_SIZE = 32 * LANES
"""Items per tile. All queries are scored against one tile while it is in the CPU cache."""


class VectorIndex:
    """An item past the last row of `vectors` has the zero vector."""

    def __init__(self, vectors: Floats) -> None:
        self.vectors = np.ascontiguousarray(vectors, np.float32)

    def search(self, queries: Floats, top_k: TopKFilter) -> Ints:
        """Return each query's heap of top-k dot products. A zero query's heap stays empty."""
        heaps = top_k.create_heaps()
        users = np.flatnonzero(queries.any(axis=1))
        index_buffer = get_index_buffer(len(top_k.allowed_items))
        item_count = len(self.vectors)
        _search(self.blocks, item_count, queries[users], users, top_k, heaps, index_buffer)
        return heaps

    def score_items(self, queries: Floats, items: RaggedArray) -> Floats:
        """Return dot products of shape (n, items) for `queries` of shape (users, n, width)."""
        _, query_count, width = queries.shape
        return _score_items(self.vectors, queries.reshape(-1, width), query_count, items)

    def sum_vectors(self, items: RaggedArray, weights: Floats) -> Floats:
        """Return weighted sums of shape (users, n, width) for `weights` of shape (items, n)."""
        user_count, width = len(items.offsets) - 1, self.vectors.shape[1]
        return _sum_vectors(self.vectors, items, weights).reshape(
            user_count, weights.shape[1], width
        )

    @cached_property
    def blocks(self) -> Floats:
        """The vectors in transposed blocks of 64: row b * width + k is dimension k of block b."""
        count, remainder = divmod(len(self.vectors), LANES)
        width, split = self.vectors.shape[1], count * LANES
        blocks = allocate_matrix((count + 1) * width, LANES).reshape(count + 1, width, LANES)
        blocks[:-1] = self.vectors[:split].reshape(count, LANES, width).mT
        blocks[-1] = np.pad(self.vectors[split:], ((0, LANES - remainder), (0, 0))).T
        return blocks.reshape(-1, LANES)


@kernel
def _search(
    blocks: Floats,
    item_count: int,
    queries: Floats,
    users: Ints,
    top_k: TopKFilter,
    heaps: Ints,
    index_buffer: Ints,
) -> None:
    width, scores = queries.shape[1], np.empty((4, TILE_SIZE), np.float32)
    for first_item in range(0, item_count, TILE_SIZE):
        size = min(TILE_SIZE, item_count - first_item)
        for first_query in range(0, len(users), 4):
            for start in range(0, size, LANES):
                block_row = (first_item + start) // LANES * width
                products = multiply_four_rows(queries, first_query, blocks, block_row)
                store(scores, 0, start, products[0])
                store(scores, 1, start, products[1])
                store(scores, 2, start, products[2])
                store(scores, 3, start, products[3])
            for row in range(min(4, len(users) - first_query)):
                user = users[first_query + row]
                _push_scores(scores, row, first_item, size, user, top_k, heaps, index_buffer)


@njit(inline="always")
def _push_scores(
    scores: Floats,
    row: int,
    first_item: int,
    size: int,
    user: int,
    top_k: TopKFilter,
    heaps: Ints,
    index_buffer: Ints,
) -> None:
    fill_row_indices(top_k.excluded_items, user, index_buffer, EXCLUDED_INDEX)
    min_score = get_min_score(heaps, user)
    for start in range(0, size, LANES):
        if any_above(load(scores, row, start), min_score):
            for index in range(start, min(start + LANES, size)):
                item, score = first_item + index, scores[row, index]
                if score > min_score and top_k.allowed_items[item] and index_buffer[item] == -1:
                    push_top_k(heaps, user, item, score)
                    min_score = get_min_score(heaps, user)
    fill_row_indices(top_k.excluded_items, user, index_buffer, -1)


@kernel
def _score_items(vectors: Floats, queries: Floats, query_count: int, items: RaggedArray) -> Floats:
    products = np.zeros((query_count, len(items.values)), np.float32)
    for user in range(len(items.offsets) - 1):
        for index in range(items.offsets[user], items.offsets[user + 1]):
            item = items.values[index]
            for query in range(query_count if item < len(vectors) else 0):
                products[query, index] = dot(queries, user * query_count + query, vectors, item)
    return products


@kernel
def _sum_vectors(vectors: Floats, items: RaggedArray, weights: Floats) -> Floats:
    sum_count = weights.shape[1]
    sums = np.zeros(((len(items.offsets) - 1) * sum_count, vectors.shape[1]), np.float32)
    for user in range(len(items.offsets) - 1):
        for index in range(items.offsets[user], items.offsets[user + 1]):
            item = items.values[index]
            for column in range(sum_count if item < len(vectors) else 0):
                add_scaled(sums, user * sum_count + column, weights[index, column], vectors, item)
    return sums
