import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recns.evaluation.metrics import RANKING_METRICS, compute_auc


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ndcg", [0.6131, 0.9197]), ("recall", [0.5, 1]), ("precision", [1 / 3, 2 / 3])],
)
def test_ranking_metrics_match_hand_computed_values(name, expected):
    hits, relevant_counts = np.array([[1, 0, 0], [1, 0, 1]], bool), np.array([2, 2])
    assert RANKING_METRICS[name](hits, relevant_counts, 3) == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.booleans()), min_size=1))
def test_auc_matches_pair_counting(rows):
    users, scores, is_positive = map(np.array, zip(*rows, strict=True))
    for user, auc in enumerate(compute_auc(users, scores, is_positive, 4)):
        wins = [
            (positive > impression) + (positive == impression) / 2
            for positive in scores[(users == user) & is_positive]
            for impression in scores[(users == user) & ~is_positive]
        ]
        assert auc == pytest.approx(np.mean(wins) if wins else np.nan, nan_ok=True)
