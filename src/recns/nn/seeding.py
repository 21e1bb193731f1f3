"""Seeded random streams that leave the calling program's random state unchanged."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

import numpy as np
import torch

from recns.kernels.random import generate_key

_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)

# rich, the progress bar library, consumes a number from Python's generator on its first import.
_python_state = random.getstate()
import_module("rich.style")
random.setstate(_python_state)


def get_generator() -> torch.Generator | None:
    """Return the generator for torch calls of built-in components. None is the global one."""
    return _generator.get()


class RandomStream:
    """The random numbers of one phase of a run, determined by `seed` and `spawn_key`."""

    def __init__(self, seed: int, *spawn_key: int) -> None:
        self.rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
        self.torch_seed = generate_key(self.rng)

    @contextmanager
    def seed_torch(self, device: torch.device, has_custom_components: bool) -> Iterator[None]:
        """Seed a private generator if possible, or else fork the global ones. Both draw alike."""
        if device.type == "cpu" and not has_custom_components:
            token = _generator.set(torch.Generator().manual_seed(self.torch_seed))
            try:
                yield
            finally:
                _generator.reset(token)
            return
        gpus = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(gpus, device_type=device.type):
            torch.default_generator.manual_seed(self.torch_seed)
            for gpu in gpus:
                torch.get_device_module(gpu).manual_seed(self.torch_seed)
            yield
