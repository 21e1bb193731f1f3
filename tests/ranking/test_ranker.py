"""The ranker's kernels against torch, and its heads."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recns.kernels.ragged import RaggedArray
from recns.ranking import optimization
from recns.ranking.ranker import Ranker, RankerHeads

SEED_AND_SIZES = st.integers(0, 99), st.integers(1, 9), st.integers(1, 30)


def compute_dense_scores(centered, parameters):
    def compute_output(sums):
        return torch.cat([sums[..., :1], sums[..., 1:].relu()], dim=-1) @ parameters[-1]

    bias = parameters[-2]
    return compute_output(centered.T @ parameters[:-2] + bias) - compute_output(bias)


def sample_inputs(seed, feature_count, pair_count):
    """Return feature values, ranker parameters and feature centers."""
    rng = np.random.default_rng(seed)
    shapes = (feature_count, pair_count), (feature_count + 2, 64), feature_count
    return [rng.normal(0, 0.4, shape).astype(np.float32) for shape in shapes]


@given(*SEED_AND_SIZES)
def test_score_matches_torch_and_equals_the_sum_of_attributions(seed, feature_count, pair_count):
    values, parameters, center = sample_inputs(seed, feature_count, pair_count)
    names = tuple(map(str, range(feature_count)))
    ranker = Ranker(names, center, parameters[:-2], parameters[-2:])
    expected = compute_dense_scores(*map(torch.tensor, (values - center[:, None], parameters)))
    actual = ranker.score(dict(zip(names, values, strict=True)), pair_count)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    contributions = ranker.attribute(dict(zip(names, values[:, :1], strict=True)))
    assert sum(contributions.values()) == pytest.approx(float(expected[0]), abs=1e-4)


@given(*SEED_AND_SIZES)
def test_gradient_matches_autograd(seed, feature_count, pair_count):
    values, parameters, center = sample_inputs(seed, feature_count, pair_count)
    matrix = np.pad(values, ((0, 0), (2, 1))).astype(np.float16)
    matrix[0, 2] = -3e-6  # a subnormal float16
    rows = np.random.default_rng(seed).integers(-1, feature_count, feature_count, np.int32)
    scaler = np.stack([center, 1 + center**2])
    values = np.where(rows[:, None] < 0, 0, matrix[rows, 2:-1])
    values = (values - center[:, None]) * scaler[1, :, None]
    targets, actual = (values[0] > 0).astype(np.float32) / 3, np.zeros_like(parameters)
    optimization._add_gradient(matrix.view(np.int16), rows, 2, targets, scaler, parameters, actual)
    expected = torch.tensor(parameters, requires_grad=True)
    scores = compute_dense_scores(torch.tensor(values), expected)
    (-torch.tensor(targets) @ scores.log_softmax(0)).backward()
    np.testing.assert_allclose(actual, expected.grad, atol=1e-4)


def test_linear_ranker_is_a_weighted_sum_with_zero_for_an_omitted_feature():
    ranker = Ranker.from_linear({"a": 2, "b": -1, "omitted": 5})
    assert ranker.score({"a": np.array([1, -3]), "b": np.array([4, 1])}, 2).tolist() == [-2, -7]


def test_heads_are_selected_by_user_and_by_exposure():
    default, cold_start, impression = (Ranker.from_linear({"a": weight}) for weight in (1, 2, 3))
    heads = RankerHeads.from_ranker(default)._replace(cold_start=cold_start, impression=impression)
    items = RaggedArray.from_lists([np.arange(2), np.arange(1)])
    arguments = {"a": np.ones(3)}, items, np.array([False, True])
    assert heads.score(*arguments).tolist() == [1, 1, 2]
    assert heads.score(*arguments, is_exposed=True).tolist() == [3, 3, 3]
    without_impression_head = heads._replace(impression=default)
    assert without_impression_head.score(*arguments, is_exposed=True).tolist() == [1, 1, 2]
