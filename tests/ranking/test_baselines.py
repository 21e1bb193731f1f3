import numpy as np
import pytest

from recns.config.summary import EMBEDDING_BASELINE
from recns.data.timeline import Timeline
from recns.ranking.baselines import build_baselines, build_fallback_ranker
from recns.retrieval.registry import is_declared


@pytest.mark.parametrize(
    ("kind", "allows_repeats", "without", "expected"),
    [
        ("none", False, (), {"item neighbours"}),
        ("order", False, (), {"item neighbours", "what follows"}),
        ("clock", True, (), {"item neighbours", "trending", "again"}),
        ("clock", True, ("neighbours", "repeats"), {"trending"}),
    ],
)
def test_baselines_follow_the_timeline_and_the_retrievers(kind, allows_repeats, without, expected):
    baselines = build_baselines(Timeline(kind), allows_repeats, without)
    assert set(baselines) == {"popular", EMBEDDING_BASELINE, *expected}
    rankers = [ranker for variants in baselines.values() for ranker in variants]
    for ranker in (*rankers, build_fallback_ranker(Timeline(kind))):
        assert all(map(is_declared, ranker.feature_names))
        for name in set(ranker.feature_names) - {"repeats.is_repeat"}:
            assert ranker.score({name: np.ones(1)}, 1) > 0, name


def test_repeats_are_first_in_again_and_last_in_a_variant_of_other_baselines():
    baselines = build_baselines(Timeline("order"), allows_repeats=True)
    features = {"repeats.is_repeat": np.array([0, 1]), "trending.positives[inf]": np.array([1, 9])}
    assert [ranker.score(features, 2).argmax() for ranker in baselines["popular"]] == [1, 0]
    features["trending.positives[inf]"] = np.array([9, 1])
    assert {ranker.score(features, 2).argmax() for ranker in baselines["again"]} == {1}
