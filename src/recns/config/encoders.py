"""Settings of each encoder."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from recns.config.base import BaseConfig, Count

LayerCount = Annotated[int, Field(ge=1, le=8)]


class EncoderConfig(BaseConfig):
    dimensions: Count = 64
    """The embedding size."""
    init_scale: PositiveFloat = 0.1
    """The standard deviation of the initial embeddings."""


class LightGCN(EncoderConfig):
    name: Literal["lightgcn"] = "lightgcn"
    layers: LayerCount = 3
    """Hops of propagation."""
    layer_zero: bool = True
    """Whether a node's own embedding is included in the mean of the layers."""


class MF(EncoderConfig):
    name: Literal["mf"] = "mf"


class NetworkEncoderConfig(EncoderConfig):
    """An encoder with weight matrices."""

    weight_rate: PositiveFloat = 0.03
    """The learning rate of the weight matrices, as a fraction of that of the embeddings."""
    scale: PositiveFloat = 16
    """The factor on dot products of unit vectors: an inverse temperature for the loss."""


class NGCF(NetworkEncoderConfig):
    name: Literal["ngcf"] = "ngcf"
    layers: LayerCount = 3
    """Hops of propagation."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout probability of each layer's outputs."""


class GraphSAGE(NetworkEncoderConfig):
    name: Literal["graphsage"] = "graphsage"
    layers: LayerCount = 2
    """Hops of propagation."""


class PinSage(NetworkEncoderConfig):
    name: Literal["pinsage"] = "pinsage"
    layers: LayerCount = 2
    """Rounds of pooling."""
    neighbours: Count = 50
    """T: the number of most visited nodes that form a neighborhood."""
    walks: Count = 100
    """Random walks from each node."""
    walk_length: LayerCount = 3
    """Steps in each walk."""


class Custom(EncoderConfig):
    """The placeholder for an encoder that was passed as an object."""

    name: Literal["custom"] = "custom"


AnyEncoder = Annotated[
    LightGCN | MF | NGCF | GraphSAGE | PinSage | Custom, Field(discriminator="name")
]
