"""Numba kernel decorators, array type aliases, and the kernels that several packages share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recns.kernels.caching import jit_with_cache
from recns.kernels.threads import get_thread_count as get_thread_count

Ints = NDArray[np.integer]
Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]
Words = NDArray[np.uint64]


def kernel(function: Callable[..., Any]) -> Any:
    """Decorate a function as a cached Numba kernel that releases the GIL."""
    return jit_with_cache(function, nogil=True)


def fast_math_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, but the compiler may reorder floating-point operations."""
    return jit_with_cache(function, nogil=True, fastmath=True)


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, with multithreaded `prange` loops. Other parallel passes compile slowly."""
    passes = "numpy", "setitem", "comprehension", "reduction", "inplace_binop", "stencil", "fusion"
    return jit_with_cache(function, nogil=True, parallel=dict.fromkeys(passes, False))
