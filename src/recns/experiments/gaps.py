"""The rows of a comparison, and the significance of the gap between two of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from recns.evaluation.significance import SIGNIFICANCE_LEVEL
from recns.kernels import Floats

BASELINE = "baseline"


@dataclass(eq=False)
class ResultRow:
    encoder: str
    sampler: str
    values: dict[str, Floats]
    """Seeds x test users, for each metric. The first is the primary metric."""
    seconds: float
    """The duration of one training run, without the search."""
    hyperparameters: dict[str, float]
    """The median over the seeds' searches."""
    diagnostics: dict[str, float]
    learning_curve: Sequence[tuple[int, float]]

    def __post_init__(self) -> None:
        self.metric, self.scores = next(iter(self.values.items()))
        self.means = {metric: float(np.nanmean(values)) for metric, values in self.values.items()}
        self.mean = self.means[self.metric]
        self.label = f"{self.encoder} + {self.sampler}".removeprefix(f"{BASELINE} + ")

    @cached_property
    def margin_of_error(self) -> float:
        """Half the width of the 95% interval of `mean`: over users, and over seeds if several."""
        seed_scores = [self.scores] if len(self.scores) > 1 else []
        error, degrees_of_freedom = _estimate_error(self.scores.mean(axis=0), *seed_scores)
        return float(stats.t.isf(SIGNIFICANCE_LEVEL / 2, degrees_of_freedom) * error)


@dataclass(frozen=True)
class Gap:
    change: float
    """first mean / second mean - 1."""
    noise: float
    """Half the width of the 95% interval of `change`. NaN with one seed."""
    p: float

    @classmethod
    def from_scores(cls, first: Floats, second: Floats, test_count: int = 1) -> "Gap":
        """Test two arrays of seeds x users, with a Bonferroni correction for `test_count` tests."""
        difference, base = np.nanmean(first) - np.nanmean(second), np.nanmean(second) or np.nan
        error, degrees = _estimate_error(first.mean(axis=0) - second.mean(axis=0), first, second)
        noise = stats.t.isf(SIGNIFICANCE_LEVEL / 2 / test_count, degrees) * error
        p = 2 * stats.t.sf(abs(difference) / error, degrees) if error else float(not difference)
        corrected_p = float(np.minimum(1, p * test_count))
        return cls(float(difference / base), float(noise / base), corrected_p)

    @property
    def is_significant(self) -> bool:
        return self.p < SIGNIFICANCE_LEVEL


def _estimate_error(user_values: Floats, *seed_scores: Floats) -> tuple[float, float]:
    """Return the standard error and its Welch-Satterthwaite degrees of freedom.

    error^2 = var(user_values) / users + the sum over `seed_scores` of var(seed means) / seeds.
    """
    seed_means = (np.nanmean(scores, axis=1) for scores in seed_scores)
    samples = [user_values[~np.isnan(user_values)], *seed_means]
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < 2:
        return np.nan, np.nan
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    if not variances.any():
        return 0, 1
    return variances.sum() ** 0.5, variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
