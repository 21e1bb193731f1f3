"""The thread limit of compiled code, and fork safety of Numba's thread pool."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import numba

from recns.errors import RecnsError

_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_is_forked_from_openmp = False


def get_thread_count() -> int:
    """Return the active limit, or else NUMBA_NUM_THREADS, without starting the thread pool."""
    return _thread_limit.get() or numba.config.NUMBA_NUM_THREADS


@contextmanager
def limit_threads(threads: int) -> Iterator[int]:
    """Limit `get_thread_count` and each `parallel_kernel` to `threads` within the context."""
    if threads < 1:
        raise RecnsError(f"threads must be 1 or more, not {threads}.")
    thread_count = min(threads, numba.config.NUMBA_NUM_THREADS)
    previous_count, token = _start_thread_pool(), _thread_limit.set(thread_count)
    numba.set_num_threads(thread_count)
    try:
        yield thread_count
    finally:
        numba.set_num_threads(previous_count)
        _thread_limit.reset(token)


def _start_thread_pool() -> int:
    if _is_forked_from_openmp:
        raise RecnsError(
            "This process was forked from one that had started OpenMP's threads, as training "
            "does, and those do not survive a fork. It can load a model and recommend. To train "
            'in it, start it with multiprocessing.get_context("spawn").'
        )
    start_method = multiprocessing.get_start_method(allow_none=True)
    threads = numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)  # undo Numba's side effect
    return threads


def _detect_openmp_fork() -> None:
    global _is_forked_from_openmp
    with suppress(ValueError):  # no pool was started
        _is_forked_from_openmp = numba.threading_layer() == "omp"


if sys.platform == "linux":  # where Numba's OpenMP is GNU's, which aborts a child that uses it
    os.register_at_fork(after_in_child=_detect_openmp_fork)
