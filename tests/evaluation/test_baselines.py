import math

import numpy as np
import pytest
from helpers import log_of_matrix

from recns.data.interactions import InteractionMatrix
from recns.evaluation import baselines


def test_click_rate_has_a_prior_of_ten_exposures():
    interactions = InteractionMatrix.from_events(log_of_matrix(np.array([[1, 1], [-1, 1]])))
    click_rates = baselines.fit_click_rate(interactions).item_index.vectors[:, 0]
    assert click_rates == pytest.approx([(1 + 7.5) / 12, (2 + 7.5) / 12])


def test_als_tuning_finds_the_optimum(monkeypatch):
    monkeypatch.setattr(baselines, "fit_als", lambda interactions, *parameters: parameters)
    assert baselines.tune_als(None, lambda pair: -math.dist(pair, (128, 2))) == (128, 2)
