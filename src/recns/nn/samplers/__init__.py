"""The negative sampler registry, keyed by the `name` of each sampler's settings."""

from collections.abc import Callable
from typing import Any

from recns.nn.samplers.base import Sampler
from recns.nn.samplers.hard import AHNS, DNS, MCNS, MixGCF
from recns.nn.samplers.recns import RecNS
from recns.nn.samplers.static import Exposure, Popularity, Uniform

SAMPLERS: dict[str, Callable[[Any], Sampler]] = {
    "recns": RecNS,
    "uniform": Uniform,
    "popularity": Popularity,
    "exposure": Exposure,
    "dns": DNS,
    "mixgcf": MixGCF,
    "ahns": AHNS,
    "mcns": MCNS,
}
