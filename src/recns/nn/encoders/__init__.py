"""The encoder registry, keyed by the `name` of each encoder's settings."""

from collections.abc import Callable
from typing import Any

from recns.nn.encoders.base import Encoder
from recns.nn.encoders.models import MF, NGCF, GraphSAGE, LightGCN, PinSage

ENCODERS: dict[str, Callable[[Any], Encoder]] = {
    "lightgcn": LightGCN,
    "ngcf": NGCF,
    "pinsage": PinSage,
    "graphsage": GraphSAGE,
    "mf": lambda settings: MF(),
}
