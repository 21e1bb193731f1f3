"""The ranker: a network with one hidden layer, from features to a score."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recns.kernels import Floats, Mask, kernel
from recns.kernels.ragged import RaggedArray
from recns.kernels.simd import (
    LANES,
    fill,
    load,
    multiply_add,
    multiply_four_rows,
    store,
    sum_lanes,
    zero_unless_above,
)
from recns.retrieval.base import Features

LOWER_BOUNDS = np.r_[-np.inf, np.zeros(LANES - 1)].astype(np.float32)[None]
"""The first unit is linear, and the others are ReLUs."""
NO_ACTIVATIONS = np.empty((0, LANES), np.float32)


@dataclass(frozen=True, eq=False)
class Ranker:
    """score(x) = output . (f(bias + (x - center) @ weights) - f(bias)), over 64 units f.

    The center is the median candidate, which therefore scores 0. A baseline is a linear ranker.
    """

    feature_names: tuple[str, ...]
    center: Floats
    weights: Floats
    head: Floats
    """Each unit's bias, and its output weight."""

    @classmethod
    def from_linear(cls, coefficients: dict[str, float]) -> Self:
        weights, head = np.zeros((len(coefficients), LANES), "f"), np.zeros((2, LANES), "f")
        weights[:, 0], head[1, 0] = list(coefficients.values()), 1
        return cls(tuple(coefficients), np.zeros(len(coefficients), "f"), weights, head)

    def score(self, features: Features, pair_count: int) -> Floats:
        inputs = stack_features(features, self.feature_names, pair_count)
        inputs -= self.center[:, None]
        return forward(inputs, self.weights, self.head, NO_ACTIVATIONS)

    def attribute(self, features: Features) -> dict[str, float]:
        """Split one pair's score among the features by DeepLIFT (Shrikumar et al., 2017).

        For one hidden layer this equals integrated gradients from the center.
        """
        inputs = stack_features(features, self.feature_names, 1) - self.center[:, None]
        terms = inputs * self.weights.astype(float)
        (bias, output), change = self.head, terms.sum(axis=0)
        rise = np.maximum(bias + change, LOWER_BOUNDS[0]) - np.maximum(bias, LOWER_BOUNDS[0])
        slopes = np.divide(rise, change, out=np.zeros(LANES), where=change != 0)
        return dict(zip(self.feature_names, (terms @ (slopes * output)).tolist(), strict=True))


class RankerHeads(NamedTuple):
    """A model's rankers for each purpose. Several may be the same object."""

    default: Ranker
    cold_start: Ranker
    """For users with no events."""
    impression: Ranker
    """For ordering items that will all be shown."""

    @classmethod
    def from_ranker(cls, ranker: Ranker) -> "RankerHeads":
        return cls(ranker, ranker, ranker)

    def score(
        self, features: Features, items: RaggedArray, is_cold_start: Mask, is_exposed: bool = False
    ) -> Floats:
        if is_exposed and self.impression is not self.default:
            return self.impression.score(features, len(items.values))
        scores = self.default.score(features, len(items.values))
        if self.cold_start is self.default or not is_cold_start.any():
            return scores
        cold_start_scores = self.cold_start.score(features, len(items.values))
        return np.where(is_cold_start.repeat(items.lengths), cold_start_scores, scores)


class RequestHead(NamedTuple):
    """What serves next-click or basket requests."""

    ranker: Ranker
    baselines: dict[str, Ranker]
    allows_repeats: bool


def stack_features(features: Features, feature_names: tuple[str, ...], pair_count: int) -> Floats:
    """Return a features x pairs matrix. A feature that its retriever omitted is 0."""
    matrix = np.empty((len(feature_names), pair_count), np.float32)
    for row, name in enumerate(feature_names):
        matrix[row] = features.get(name, 0)
    return matrix


@kernel
def forward(inputs: Floats, weights: Floats, head: Floats, activations: Floats) -> Floats:
    """Score features x pairs. If `activations` has rows, it receives each pair's hidden units."""
    pairs, scores = inputs.T, np.empty(inputs.shape[1], np.float32)
    bias, output, bounds = load(head, 0, 0), load(head, 1, 0), load(LOWER_BOUNDS, 0, 0)
    offset = sum_lanes(multiply_add(zero_unless_above(bias, bounds), output, fill(0)))
    for start in range(0, len(pairs), 4):
        for step, sums in enumerate(multiply_four_rows(pairs, start, weights, 0)):
            if start + step < len(pairs):
                hidden = zero_unless_above(multiply_add(fill(1), sums, bias), bounds)
                scores[start + step] = sum_lanes(multiply_add(hidden, output, fill(0))) - offset
                if len(activations):
                    store(activations, start + step, 0, hidden)
    return scores
