"""CPU kernels for ops/products.py, which documents them.

One thread sums each output row in a fixed order, so results do not depend on the thread count.
"""

import numpy as np
from numba import get_num_threads, prange

from recns.kernels import Floats, Ints, kernel, parallel_kernel
from recns.kernels.matrices import allocate_matrix
from recns.kernels.simd import (
    LANES,
    MAX_PREFETCH_FLOATS,
    PREFETCH_DISTANCE,
    add_scaled,
    dot,
    fill,
    load,
    multiply_add,
    prefetch,
    store,
)

TERM_BUFFER_SIZE = 2048
"""The number of gradient terms that a thread buffers at a time."""
Csr = tuple[Ints, Ints, Floats]
Pair = tuple[Floats, Floats]


def multiply_sparse(csr: Csr, alpha: float, table: Floats, beta: float, addend: Floats) -> Floats:
    offsets, out = csr[0], allocate_matrix(*table.shape)
    edge_splits = np.linspace(0, offsets[-1], get_num_threads() + 1).astype(offsets.dtype)
    splits = np.append(np.searchsorted(offsets, edge_splits[:-1]), len(table))
    _multiply_sparse(csr, splits, alpha, table, beta, addend, out)
    return out


@parallel_kernel
def _multiply_sparse(
    csr: Csr, splits: Ints, alpha: float, table: Floats, beta: float, addend: Floats, out: Floats
) -> None:
    """Thread t computes the rows from splits[t] to splits[t + 1]."""
    offsets, columns, weights = csr
    for thread in prange(len(splits) - 1):
        for row in range(splits[thread], splits[thread + 1]):
            for lane in range(0, table.shape[1], LANES):
                sums = fill(0)
                for edge in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                    sums = multiply_add(fill(weights[edge]), load(table, columns[edge], lane), sums)
                sums = multiply_add(fill(alpha), sums, fill(0))
                if beta:
                    sums = multiply_add(fill(beta), load(addend, row, lane), sums)
                store(out, row, lane, sums)


@parallel_kernel
def compute_scores(left: Floats, right: Floats, rows: Ints, columns: Ints) -> Floats:
    scores, width = np.empty(columns.shape, np.float32), columns.shape[1]
    for index in prange(len(rows)):
        prefetch_index = np.minimum(
            np.int64(index) + 1 + PREFETCH_DISTANCE // max(1, width), len(rows) - 1
        )
        prefetch(left, rows[prefetch_index], 0, MAX_PREFETCH_FLOATS)
        for sample in range(width):
            prefetch(right, columns[prefetch_index, sample], 0, MAX_PREFETCH_FLOATS)
            scores[index, sample] = dot(left, rows[index], right, columns[index, sample])
    return scores


def accumulate_gradients(*arguments: Pair | Ints | Floats) -> None:
    _accumulate_gradients(*arguments, get_num_threads())


@parallel_kernel
def _accumulate_gradients(
    tables: Pair, rows: Ints, columns: Ints, gradient: Floats, sums: Pair, thread_count: int
) -> None:
    """Each thread buffers the terms of the rows that it owns, so that it can prefetch them."""
    left, right = tables
    left_sum, right_sum = sums
    width = columns.shape[1]
    block_size = 1 + TERM_BUFFER_SIZE // max(1, width)
    for thread in prange(thread_count):
        low, high = len(right) * thread // thread_count, len(right) * (thread + 1) // thread_count
        pairs = np.zeros((block_size * width + 1 + PREFETCH_DISTANCE, 2), np.int32)
        weights = np.empty(len(pairs), np.float32)
        for side in range(2):
            for start in range(0, len(rows), block_size):
                count = np.uint64(0)
                for index in range(start, min(start + block_size, len(rows))):
                    row = rows[index]
                    if side == 0 and (row >> 4) % thread_count != thread:
                        continue
                    for sample in range(width):
                        column, weight = columns[index, sample], gradient[index, sample]
                        pairs[count, 0], pairs[count, 1], weights[count] = row, column, weight
                        is_owned = (side == 0) | ((low <= column) & (column < high))
                        count += np.uint64(is_owned & (weight != 0))  # most hinge terms are 0
                if side == 0:
                    _add_left_terms(left_sum, right, pairs, weights[:count])
                else:
                    _add_right_terms(right_sum, left, pairs, weights[:count])


@kernel
def _add_left_terms(sums: Floats, right: Floats, pairs: Ints, weights: Floats) -> None:
    """The terms of one row are consecutive, so its sum stays in registers."""
    for lane in range(0, right.shape[1], LANES):
        term = 0
        while term < len(weights):
            row = pairs[term, 0]
            total = load(sums, row, lane)
            while term < len(weights) and pairs[term, 0] == row:
                prefetch(right, pairs[term + PREFETCH_DISTANCE, 1], lane, LANES)
                total = multiply_add(fill(weights[term]), load(right, pairs[term, 1], lane), total)
                term += 1
            store(sums, row, lane, total)


@kernel
def _add_right_terms(sums: Floats, left: Floats, pairs: Ints, weights: Floats) -> None:
    for term in range(len(weights)):
        prefetch(sums, pairs[term + PREFETCH_DISTANCE, 1], 0, MAX_PREFETCH_FLOATS)
        add_scaled(sums, pairs[term, 1], weights[term], left, pairs[term, 0])
