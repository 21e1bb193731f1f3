"""Sparse adjacency matrices for `propagate`. The nodes are the users, then the items."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from recns.kernels.ragged import RaggedArray
from recns.nn.hardware.devices import CPU, to_device


class Adjacency:
    """A square CSR matrix on a device, with its transpose for the backward pass."""

    is_symmetric = False

    def __init__(self, matrix: csr_array, device: torch.device = CPU) -> None:
        self.matrix = matrix.astype(np.float32, copy=False)
        self.edges = RaggedArray.from_csr(self.matrix)
        self.weights = to_device(self.matrix.data, device)
        self.csr_tensors = *(to_device(array, device) for array in self.edges), self.weights

    @property
    def transposed(self) -> "Adjacency":
        # Caching `self` would create a reference cycle, which delays freeing each trial's graph.
        return self if self.is_symmetric else self._transposed

    @cached_property
    def _transposed(self) -> "Adjacency":
        return Adjacency(self.matrix.T.tocsr(), self.weights.device)


class ClickAdjacency(Adjacency):
    """D^-p A D^-(1-p), where A links users to their positive items and D holds the degrees.

    p = 1/2 is LightGCN's symmetric normalization, and p = 1 averages a node's neighbours.
    """

    def __init__(self, positives: csr_array, power: float = 0.5, device: torch.device = CPU):
        edge_indices = np.arange(positives.nnz, dtype=np.int32)
        by_user = csr_array((edge_indices, positives.indices, positives.indptr), positives.shape)
        by_item = by_user.T.tocsr()
        offsets = np.concatenate([positives.indptr, positives.nnz + by_item.indptr[1:]])
        columns = np.concatenate([positives.indices + positives.shape[0], by_item.indices])
        degrees = np.diff(offsets).clip(min=1).astype(np.float32)
        matrix = csr_array((degrees[columns] ** (power - 1), columns, offsets), (len(degrees),) * 2)
        matrix.data *= (degrees**-power)[RaggedArray.from_csr(matrix).row_indices]
        super().__init__(matrix, device)

        reverse_edges = np.empty_like(edge_indices)
        reverse_edges[by_item.data] = positives.nnz + edge_indices
        self._reverse_edges = to_device(reverse_edges, device)
        self.is_symmetric = power == 0.5

    @contextmanager
    def mask_edges(self, edge_indices: Tensor) -> Iterator[None]:
        """Temporarily zero both directions of the positives at these CSR entry indices."""
        reverse_edges = self._reverse_edges.index_select(0, edge_indices)
        entries = torch.cat([edge_indices, reverse_edges]).long()
        originals = {g: g.weights.index_select(0, entries) for g in {self, self.transposed}}
        for graph in originals:
            graph.weights.index_fill_(0, entries, 0)
        try:
            yield
        finally:
            for graph, weights in originals.items():
                graph.weights.index_copy_(0, entries, weights)
