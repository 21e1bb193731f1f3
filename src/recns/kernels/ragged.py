"""Ragged arrays and sparse boolean matrices in CSR form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from recns.kernels import Floats, Ints, Mask


class RaggedArray(NamedTuple):
    """Row n is values[offsets[n] : offsets[n + 1]]."""

    offsets: Ints
    values: Ints

    @classmethod
    def from_csr(cls, matrix: csr_array) -> "RaggedArray":
        return cls(*(np.asarray(array, np.int32) for array in (matrix.indptr, matrix.indices)))

    @classmethod
    def from_lists(cls, lists: Sequence[Ints]) -> "RaggedArray":
        offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
        return cls(offsets, np.concatenate([offsets[:0], *lists], dtype=np.int32))

    @classmethod
    def from_lengths(cls, lengths: Ints, values: Ints) -> "RaggedArray":
        offsets = np.zeros(len(lengths) + 1, np.int32)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets, values.astype(np.int32, copy=False))

    @classmethod
    def empty(cls, row_count: int) -> "RaggedArray":
        return cls(np.zeros(row_count + 1, np.int32), np.empty(0, np.int32))

    @classmethod
    def from_singletons(cls, values: Ints) -> "RaggedArray":
        return cls(np.arange(len(values) + 1, dtype=np.int32), values.astype(np.int32))

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def row_indices(self) -> Ints:
        """The row of each value."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), self.lengths)

    @property
    def positions(self) -> Ints:
        """The 0-based position of each value in its row."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)

    def mask_top_k(self, scores: Floats, k: int) -> Mask:
        """Return a mask of the `k` values with the highest `scores` in each row."""
        mask = np.empty(len(scores), bool)
        mask[np.lexsort((-scores, self.row_indices))] = self.positions < k
        return mask

    def filter(self, mask: Mask) -> "RaggedArray":
        """Return the same rows with only the values where `mask` is true."""
        indices = mask.nonzero()[0]
        return RaggedArray(indices.searchsorted(self.offsets).astype("i4"), self.values[indices])

    def is_valid(self, value_count: int) -> bool:
        """Return whether kernels can safely index with this, with values in [0, value_count)."""
        offsets, values = self
        return (
            offsets.dtype == values.dtype == np.int32
            and offsets.ndim == values.ndim == 1
            and (offsets[0], offsets[-1]) == (0, len(values))
            and self.lengths.min(initial=0) >= 0
            and 0 <= values.min(initial=0) <= values.max(initial=0) < max(1, value_count)
        )

    def concatenate_rows(self, other: "RaggedArray") -> "RaggedArray":
        """Append each row of `other` to the same row of this array."""
        if not len(other.values):
            return self
        order = np.argsort(np.concatenate([self.row_indices, other.row_indices]), kind="stable")
        return RaggedArray(
            self.offsets + other.offsets, np.append(self.values, other.values)[order]
        )

    def take(self, rows: Ints) -> tuple["RaggedArray", Ints]:
        """Return the given rows, and their values' indices in `self.values`. Row -1 is empty."""
        lengths = (self.offsets[rows + 1] - self.offsets[rows]) * (rows >= 0)
        offsets = np.zeros(len(rows) + 1, np.int32)
        np.cumsum(lengths, out=offsets[1:])
        indices = np.repeat(self.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return RaggedArray(offsets, self.values[indices]), indices


def build_pair_matrix(rows: Ints, columns: Ints, shape: tuple[int, int]) -> csr_array:
    """Return a matrix that is True at each (row, column), with sorted, distinct indices."""
    pairs = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    return csr_array((np.ones(len(rows), dtype=bool), pairs), shape=shape)


def group_indices(values: Ints, value_count: int) -> RaggedArray:
    """Return, for each value in [0, value_count), its indices in `values`, without a sort."""
    return RaggedArray.from_csr(
        build_pair_matrix(values, np.arange(len(values)), (value_count, max(1, len(values))))
    )


def find_entries(matrix: csr_array, rows: Ints, columns: Ints) -> Ints:
    """Return the index in `matrix.data` of each (row, column), or -1 if it is not stored."""
    if len(rows) == 0:
        return np.empty(0, dtype=np.int32)
    numbers = np.arange(1, matrix.nnz + 1, dtype=np.int32)
    return csr_array((numbers, matrix.indices, matrix.indptr), matrix.shape)[rows, columns] - 1


def build_bipartite_lists(positives: csr_array) -> tuple[RaggedArray, RaggedArray]:
    """Return each user's items, and each item's users."""
    return RaggedArray.from_csr(positives), RaggedArray.from_csr(positives.T.tocsr())
