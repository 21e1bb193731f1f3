import numpy as np
import pytest

from recns.experiments.gaps import Gap


@pytest.mark.parametrize(("seed_sd", "user_sd"), [(0.02, 0.05), (0, 0.3), (0.02, 0.3)])
def test_false_positive_rate_is_near_the_significance_level(seed_sd, user_sd):
    rng = np.random.default_rng(0)

    def draw_scores():
        return 1 + rng.normal(0, seed_sd, (3, 1)) + rng.normal(0, user_sd, 300)

    gaps = [Gap.from_scores(draw_scores(), draw_scores()) for _ in range(400)]
    assert 0.01 < np.mean([gap.is_significant for gap in gaps]) < 0.08
    assert all(gap.is_significant == (abs(gap.change) > gap.noise) for gap in gaps)
