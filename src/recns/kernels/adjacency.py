"""A weighted directed graph in CSR form, and sums over the edges that leave seed nodes."""

from typing import NamedTuple

import numpy as np
from numba import njit

from recns.kernels import Floats, Ints, kernel
from recns.kernels.parallel import get_index_buffer
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import fill_row_indices


class WeightedAdjacency(NamedTuple):
    """A node past the last row has no edges, so nodes can be added without a rebuild."""

    neighbors: RaggedArray
    weights: Floats
    """Shape (edges, channels)."""

    def propagate(
        self, seeds: RaggedArray, weights: Floats, node_count: int
    ) -> tuple[RaggedArray, Floats]:
        """Return each row's neighbors j, and sum over seeds i of weights[i] * edge(i, j)[0]."""
        offsets, nodes, sums = _propagate(self, seeds, weights, get_index_buffer(node_count))
        return RaggedArray(offsets, nodes), sums

    def sum_weights(
        self, seeds: RaggedArray, weights: Floats, targets: RaggedArray, node_count: int
    ) -> Floats:
        """Return those sums at distinct `targets`, shaped (channels, weight columns, targets)."""
        sums = np.zeros((self.weights.shape[1], weights.shape[1], len(targets.values)), np.float32)
        _sum_weights(self, seeds, weights, targets, sums, get_index_buffer(node_count))
        return sums

    def get_weights_to(self, nodes: Ints, target: int, node_count: int) -> Floats:
        """Return the weights of the edges from `nodes` to `target`, shaped (channels, nodes)."""
        seeds, weights = RaggedArray.from_singletons(nodes), np.ones((len(nodes), 1), np.float32)
        targets = RaggedArray.from_singletons(np.full(len(nodes), target))
        return self.sum_weights(seeds, weights, targets, node_count)[:, 0]

    def is_valid(self, node_count: int, channel_count: int) -> bool:
        shape = len(self.neighbors.values), channel_count
        return self.neighbors.is_valid(node_count) and self.weights.shape == shape


@njit(inline="always")
def _get_edge_range(edges: RaggedArray, node: int) -> tuple[np.uint64, np.uint64]:
    last = len(edges.offsets) - 1
    return np.uint64(edges.offsets[min(node, last)]), np.uint64(edges.offsets[min(node + 1, last)])


@kernel
def _propagate(
    graph: WeightedAdjacency, seeds: RaggedArray, weights: Floats, index_buffer: Ints
) -> tuple[Ints, Ints, Floats]:
    row_count, capacity = len(seeds.offsets) - 1, 1
    for row in range(row_count):
        edge_count = 0
        for seed in range(seeds.offsets[row], seeds.offsets[row + 1]):
            start, stop = _get_edge_range(graph.neighbors, seeds.values[seed])
            edge_count += int(np.int64(stop - start))
        capacity += min(edge_count, len(index_buffer))
    offsets, nodes = np.zeros(row_count + 1, np.int32), np.empty(capacity, np.int32)
    sums, count = np.empty(capacity, np.float32), 0
    for row in range(row_count):
        for seed in range(seeds.offsets[row], seeds.offsets[row + 1]):
            start, stop = _get_edge_range(graph.neighbors, seeds.values[seed])
            for edge in range(start, stop if weights[seed] else start):
                node = np.uint32(graph.neighbors.values[edge])
                # Branchless, because the processor cannot predict is_new.
                nodes[np.uint64(count)], sums[np.uint64(count)] = node, 0
                is_new = index_buffer[node] < 0
                index_buffer[node] = count if is_new else index_buffer[node]
                count += is_new
                sums[np.uint32(index_buffer[node])] += weights[seed] * graph.weights[edge, 0]
        offsets[row + 1] = count
        for index in range(offsets[row], count):
            index_buffer[np.uint32(nodes[index])] = -1
    return offsets, nodes[:count], sums[:count]


@kernel
def _sum_weights(
    graph: WeightedAdjacency,
    seeds: RaggedArray,
    weights: Floats,
    targets: RaggedArray,
    sums: Floats,
    index_buffer: Ints,
) -> None:
    for row in range(len(seeds.offsets) - 1):
        for index in range(targets.offsets[row], targets.offsets[row + 1]):
            index_buffer[targets.values[index]] = index
        for seed in range(seeds.offsets[row], seeds.offsets[row + 1]):
            start, stop = _get_edge_range(graph.neighbors, seeds.values[seed])
            for edge in range(start, stop):
                index = index_buffer[np.uint32(graph.neighbors.values[edge])]
                if index >= 0:
                    for channel in range(sums.shape[0]):
                        for column in range(sums.shape[1]):
                            product = weights[seed, column] * graph.weights[edge, channel]
                            sums[channel, column, np.uint32(index)] += product
        fill_row_indices(targets, row, index_buffer, -1)
