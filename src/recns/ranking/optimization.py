"""Fits a ranker by Adam, with a softmax loss over each query's candidates."""

from itertools import pairwise

import numpy as np
from numba import njit

from recns.kernels import Floats, Ints, fast_math_kernel
from recns.kernels.simd import LANES, fill, load, multiply_add, multiply_four_rows, store
from recns.ranking.examples import RankingExamples
from recns.ranking.ranker import Ranker, forward, stack_features

QUERIES_PER_STEP, EPOCHS, MIN_STEPS, LEARNING_RATE = 32, 8, 300, 0.015
HIDDEN_L2, LINEAR_L2 = 5, 1
"""Penalties relative to the summed loss, so they dominate where examples are few."""
Example = tuple[Ints, Ints, int, Floats]
"""Its batch's matrix as bits, each feature's row there, its first column, and its soft labels."""


def fit_ranker(examples: RankingExamples, seed: int, epochs: int = EPOCHS) -> Ranker:
    """Minimise the sum of -ln softmax(score) / sqrt(relevant count) over relevant candidates."""
    names, center, scale = _fit_scaler(examples)
    dataset: list[Example] = []
    for candidates, own_names, matrix, labels, relevant_counts, _ in examples.batches:
        rows = np.array([own_names.index(n) if n in own_names else -1 for n in names], np.int32)
        targets = (labels / np.sqrt(relevant_counts).repeat(candidates.lengths)).astype("f")
        bits, spans = matrix.view(np.int16), pairwise(candidates.offsets.tolist())
        dataset += [(bits, rows, start, targets[start:end]) for start, end in spans]
    scaler, rng = np.stack([center, 1 / scale]), np.random.default_rng(seed)
    parameters = _run_adam(dataset, scaler, epochs, rng)
    return Ranker(names, center, parameters[:-2] / scale[:, None], parameters[-2:].copy())


def _fit_scaler(examples: RankingExamples) -> tuple[tuple[str, ...], Floats, Floats]:
    """Return the features that vary, their medians, and scales that leave no value beyond 10."""
    names = tuple(dict.fromkeys(name for b in examples.batches for name in b.feature_names))
    batches = examples.batches[:: len(examples.batches) // 16 + 1]
    matrices = (stack_features(batch.features, names, len(batch.labels)) for batch in batches)
    sample = np.hstack([matrix[:, ::5].copy() for matrix in matrices])
    is_varying = sample.std(axis=1) > 1e-4
    sample, center = sample[is_varying], np.median(sample[is_varying], axis=1)
    scale = np.maximum(sample.std(axis=1), abs(sample - center[:, None]).max(axis=1) / 10)
    return tuple(np.array(names)[is_varying].tolist()), center, scale


def _run_adam(
    dataset: list[Example], scaler: Floats, epochs: int, rng: np.random.Generator
) -> Floats:
    """Return the weights, followed by the two rows of the head."""
    width, total_weight = scaler.shape[1], sum(float(targets.sum()) for *_, targets in dataset)
    parameters = np.zeros((width + 2, LANES), np.float32)
    parameters[:-2, 1:] = rng.normal(0, max(1, width) ** -0.5, (width, LANES - 1))
    parameters[-1] = np.r_[1, rng.normal(0, 0.05, LANES - 1)]
    decay = np.full_like(parameters, HIDDEN_L2 / total_weight)
    decay[:, 0], decay[-2] = LINEAR_L2 / total_weight, 0
    first_moment, second_moment = np.zeros_like(parameters), np.zeros_like(parameters)
    steps = -(-len(dataset) // QUERIES_PER_STEP)
    orders = (rng.permutation(len(dataset)) for _ in range(max(epochs, -(-MIN_STEPS // steps))))
    batches = [batch for order in orders for batch in np.array_split(order, steps)]
    for step, batch in enumerate(batches, start=1):
        gradient = np.zeros_like(parameters)
        for index in batch.tolist():
            _add_gradient(*dataset[index], scaler, parameters, gradient)
        gradient = gradient * (steps / total_weight) + decay * parameters
        gradient[-1, 0] = 0
        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.01 * (gradient**2 - second_moment)
        rate = LEARNING_RATE * (1 - (step - 1) / len(batches))
        rate = rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        parameters -= rate * first_moment / (np.sqrt(second_moment) + 1e-8)
        parameters[abs(parameters) < 1e-10] = 0  # denormal numbers are slow
    return parameters


@njit(inline="always")
def _decode_float16(bits: np.int16) -> np.float32:
    """Numba has no float16 on the CPU."""
    shifted = np.int32((np.int32(bits) << 13) & -0x70000001)  # the sign, and the low exponent bits
    return np.float32(shifted.view(np.float32) * np.float32(2.0**112))


@fast_math_kernel
def _add_gradient(
    bits: Ints,
    rows: Ints,
    start: int,
    targets: Floats,
    scaler: Floats,
    parameters: Floats,
    gradient: Floats,
) -> None:
    """Add the gradient of -sum(targets * ln softmax(scores)) for one query."""
    inputs = np.empty((len(rows), len(targets)), np.float32)
    for feature, row in enumerate(rows):
        center, factor, is_present = scaler[0, feature], scaler[1, feature], np.float32(row >= 0)
        for pair in range(len(targets)):
            value = is_present * _decode_float16(bits[row, np.uint64(start + pair)])
            inputs[feature, pair] = (value - center) * factor
    hidden = np.empty((len(targets), LANES), np.float32)
    scores = forward(inputs, parameters[:-2], parameters[-2:], hidden)
    max_score, normalizer, weight = scores[0], np.float32(0), np.float32(0)
    for score in scores:
        max_score = max(max_score, score)
    for pair in range(len(scores)):
        scores[pair] = np.exp(max(scores[pair] - max_score, np.float32(-30)))
        normalizer, weight = normalizer + scores[pair], weight + targets[pair]
    for pair in range(len(scores)):
        error = scores[pair] * weight / normalizer - targets[pair]
        for unit in range(LANES):
            gradient[-1, unit] += error * hidden[pair, unit]
            is_active = (hidden[pair, unit] > 0) | (unit == 0)
            hidden[pair, unit] = error * parameters[-1, unit] * is_active
            gradient[-2, unit] += hidden[pair, unit]
    for first in range(0, len(inputs), 4):
        for step, sums in enumerate(multiply_four_rows(inputs, first, hidden, 0)):
            if first + step < len(inputs):
                total = multiply_add(fill(1), sums, load(gradient, first + step, 0))
                store(gradient, first + step, 0, total)
