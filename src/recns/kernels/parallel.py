"""Thread pools for kernels. Unlike Numba's own threads, they are safe after a fork."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import call
from typing import TypeVar

import numpy as np

from recns.kernels import Ints, get_thread_count

T = TypeVar("T")
BATCH_SIZE = 128
"""Users per batch, chosen so that their candidates' features fit in the CPU cache."""
_thread_local = threading.local()


def map_batches(
    function: Callable[[Ints], T], indices: Ints, batch_size: int = BATCH_SIZE
) -> list[T]:
    """Return function(batch) for each batch of `indices`, in order."""
    if len(indices) <= batch_size:
        return [function(indices)]
    return list(iterate_batches(function, indices, batch_size))


def iterate_batches(function: Callable[[Ints], T], indices: Ints, batch_size: int) -> Iterator[T]:
    """Yield the results of `map_batches` one at a time."""
    with ThreadPoolExecutor(get_thread_count()) as pool:
        boundaries = range(batch_size, len(indices), batch_size)
        yield from pool.map(function, np.split(indices, boundaries))


def run_concurrently(*functions: Callable[[], T]) -> list[T]:
    """Call single-threaded functions in a thread pool, and return their results in order."""
    with ThreadPoolExecutor(get_thread_count()) as pool:
        return list(pool.map(call, functions))


def get_index_buffer(item_count: int) -> Ints:
    """Return a thread-local array of more than `item_count` entries, all -1.

    A kernel uses it as an item-to-index map, and must reset the entries that it sets.
    """
    if len(getattr(_thread_local, "index_buffer", ())) <= item_count:
        _thread_local.index_buffer = np.full(item_count + 1, -1, np.int32)
    return _thread_local.index_buffer
