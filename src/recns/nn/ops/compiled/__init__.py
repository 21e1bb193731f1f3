"""Numba kernels that replace the most expensive torch functions on the CPU."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from recns.nn.hardware.devices import RaggedTensor

P = ParamSpec("P")
R = TypeVar("R")


def use_cpu_kernel(kernel: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Dispatch the decorated function to `kernel`, with NumPy arrays, for CPU tensors."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def dispatch(*args: P.args, **kwargs: P.kwargs) -> Any:
            if not next(value for value in args if isinstance(value, Tensor)).is_cpu:
                return function(*args, **kwargs)
            result = kernel(*map(_to_numpy, args), **kwargs)
            return torch.from_numpy(result) if isinstance(result, np.ndarray) else result

        return dispatch

    return decorate


def _to_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        fields = tuple(map(_to_numpy, value))
        return RaggedTensor(*fields) if isinstance(value, RaggedTensor) else fields
    return value.detach().contiguous().numpy() if isinstance(value, Tensor) else value
