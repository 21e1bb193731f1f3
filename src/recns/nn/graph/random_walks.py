"""PinSage's neighbourhoods: the nodes that short random walks visit most."""

import numpy as np
from numba import prange
from scipy.sparse import csr_array

from recns.kernels import Floats, Ints, kernel, parallel_kernel
from recns.kernels.ragged import RaggedArray
from recns.kernels.random import random_below


def compute_visit_weights(
    graph: RaggedArray, walk_count: int, walk_length: int, k: int, key: int
) -> csr_array:
    """Return, for each node, the visit counts of its top `k` other nodes, normalized to sum 1."""
    neighbours, weights = _run_walks(*graph, walk_count, walk_length, k, key)
    offsets = np.arange(len(weights) + 1) * k
    matrix = csr_array((weights.ravel(), neighbours.ravel(), offsets), (len(weights),) * 2)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


@parallel_kernel
def _run_walks(
    offsets: Ints, targets: Ints, walk_count: int, walk_length: int, k: int, key: int
) -> tuple[Ints, Floats]:
    shape, step_count = (len(offsets) - 1, k), walk_count * walk_length
    neighbours, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for index in prange(len(weights)):
        source = np.int32(index)
        if offsets[source] == offsets[source + 1]:
            continue
        visits, node = np.empty(step_count, np.int32), source
        for step in range(step_count):
            node = node if step % walk_length else source
            degree = offsets[node + 1] - offsets[node]
            node = targets[offsets[node] + random_below(key, source * step_count + step, degree)]
            visits[step] = node
        _select_most_visited(visits, source, neighbours[source], weights[source])
    return neighbours, weights


@kernel
def _select_most_visited(visits: Ints, source: int, neighbours: Ints, weights: Floats) -> None:
    visits = np.sort(visits[visits != source])
    nodes = np.unique(visits)
    counts = np.searchsorted(visits, nodes, side="right") - np.searchsorted(visits, nodes)
    top_indices = np.argsort(-counts)[: len(neighbours)]
    total = counts[top_indices].sum()
    for rank, index in enumerate(top_indices):
        neighbours[rank], weights[rank] = nodes[index], counts[index] / total
