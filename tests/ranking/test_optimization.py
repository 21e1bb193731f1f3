import numpy as np
import pytest

from recns.kernels.ragged import RaggedArray
from recns.ranking.examples import ExampleBatch, RankingExamples
from recns.ranking.optimization import fit_ranker


def create_batch(query_count, seed):
    """Label 1 of 10 candidates, drawn by the softmax of a linear term and a nonlinear one."""
    rng = np.random.default_rng(seed)
    linear, nonlinear, noise = rng.normal(size=(3, query_count, 10))
    logits = 2 * linear - 2 * abs(nonlinear)
    labels = np.arange(10) == (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)[:, None]
    features = {"linear": 500 + 100 * linear, "nonlinear": nonlinear / 100, "noise": noise}
    features["constant"] = np.ones_like(noise)
    matrix = np.reshape(list(features.values()), (4, -1)).astype(np.float16)
    candidates = RaggedArray.from_lists([np.arange(10)] * query_count)
    per_query = np.ones(query_count, np.int32), np.zeros(query_count, bool)
    return ExampleBatch(candidates, tuple(features), matrix, labels.ravel(), *per_query), logits


def test_fit_recovers_planted_logits_from_features_of_any_scale():
    ranker = fit_ranker(RankingExamples((create_batch(1500, 0)[0],), 1500), seed=0)
    assert ranker.feature_names == ("linear", "nonlinear", "noise")
    batch, logits = create_batch(100, 1)
    scores = ranker.score(batch.features, logits.size)
    assert np.corrcoef(scores, logits.ravel())[0, 1] > 0.98  # a linear ranker reaches 0.86
    assert scores.std() == pytest.approx(logits.std(), rel=0.1)
    assert ranker.head[1, 0] == 1  # the output weight of the linear unit is fixed
