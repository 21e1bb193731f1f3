"""Allocation and normalization of float32 matrices whose rows are accessed in random order."""

import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recns.kernels import Floats

CACHE_LINE_BYTES = 64
_buffer_pool: ContextVar[dict[int, list[NDArray[np.uint8]]]] = ContextVar("buffer_pool")


def allocate_matrix(row_count: int, width: int) -> Floats:
    """Return an uninitialized float32 matrix that is aligned to a cache line.

    NumPy requests huge pages but does not align, and torch does the reverse. Random row access
    benefits from both.
    """
    byte_count = row_count * width * 4
    free_buffers = _buffer_pool.get({byte_count: []})[byte_count]
    buffer = (
        free_buffers.pop()
        if free_buffers
        else np.empty(byte_count + CACHE_LINE_BYTES, dtype=np.uint8)
    )
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    # An array over a memoryview is the base of all its views, so it outlives them.
    matrix = np.frombuffer(buffer[offset : offset + byte_count].data, np.float32)
    weakref.finalize(matrix, free_buffers.append, buffer)
    return matrix.reshape(row_count, width)


@contextmanager
def reuse_allocations() -> Iterator[None]:
    """Pool the buffers of freed matrices: page faults can cost more than a matrix product."""
    free_buffers: dict[int, list[NDArray[np.uint8]]] = defaultdict(list)
    token = _buffer_pool.set(free_buffers)
    try:
        yield
    finally:
        _buffer_pool.reset(token)
        for buffers in free_buffers.values():
            buffers.clear()


def normalize_rows(vectors: Floats) -> Floats:
    return vectors / np.sqrt(np.vecdot(vectors, vectors)).clip(min=1e-20)[..., None]


def stack_columns(columns: dict[str, Any], row_count: int) -> Floats:
    """Return a float32 matrix with one column for each scalar or array."""
    matrix = np.empty((row_count, len(columns)), np.float32)
    for index, column in enumerate(columns.values()):
        matrix[:, index] = column
    return matrix
