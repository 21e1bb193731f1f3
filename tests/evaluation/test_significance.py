import numpy as np
import pytest
from scipy import stats

from recns.evaluation.significance import compute_margin_of_error


def test_margin_of_error_matches_the_t_interval_and_ignores_nan():
    values = np.random.default_rng(0).random(50)
    expected = stats.ttest_1samp(values, 0).confidence_interval().high - values.mean()
    assert compute_margin_of_error(np.append(values, np.nan)) == pytest.approx(expected)
