"""Settings of each loss."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from recns.config.base import BaseConfig


class Hinge(BaseConfig):
    name: Literal["hinge"] = "hinge"
    margin: NonNegativeFloat = 0.1
    """gamma: the required score difference between a positive and a negative."""


class BPR(BaseConfig):
    name: Literal["bpr"] = "bpr"


class Softmax(BaseConfig):
    name: Literal["softmax"] = "softmax"
    margin: float = 0
    """Added to each negative's score."""


AnyLoss = Annotated[Hinge | BPR | Softmax, Field(discriminator="name")]
