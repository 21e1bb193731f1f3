"""Counter-based random numbers: a function of (key, position), whatever the thread count."""

import numpy as np
from numba import njit

from recns.kernels import Floats, Ints, kernel

SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
SPLITMIX_MULTIPLIERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_STRIDE, _MULTIPLIER_1, _MULTIPLIER_2 = map(np.uint64, (SPLITMIX_INCREMENT, *SPLITMIX_MULTIPLIERS))


def generate_key(rng: np.random.Generator) -> int:
    """Return the key for one call of a kernel."""
    return int(rng.integers(2**63))


@njit(inline="always")
def random_bits(key: int, position: int) -> np.uint64:
    """Return the SplitMix64 output at `position` of the stream that `key` seeds."""
    state = np.uint64(key) + np.uint64(position) * _STRIDE
    state = (state ^ (state >> np.uint64(30))) * _MULTIPLIER_1
    state = (state ^ (state >> np.uint64(27))) * _MULTIPLIER_2
    return state ^ (state >> np.uint64(31))


@njit(inline="always")
def random_unit(key: int, position: int) -> float:
    """Return a uniform float in [0, 1)."""
    return np.int64(random_bits(key, position) >> np.uint64(11)) * 2.0**-53


@njit(inline="always")
def random_below(key: int, position: int, bound: int) -> int:
    """Return a uniform integer in [0, bound)."""
    return int(random_unit(key, position) * bound)


@kernel
def random_units(key: int, positions: Ints) -> Floats:
    """Return `random_unit(key, position)` for each position."""
    samples = np.empty(len(positions))
    for index, position in enumerate(positions):
        samples[index] = random_unit(key, position)
    return samples
