"""Confidence intervals over users. NaN values are ignored."""

import numpy as np
from scipy.special import stdtrit  # scipy.stats takes a second to import.

from recns.kernels import Floats

SIGNIFICANCE_LEVEL = 0.05


def compute_margin_of_error(values: Floats) -> float:
    """Return half the width of the 95% t interval of the mean."""
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return float("nan")
    critical_value = stdtrit(len(values) - 1, 1 - SIGNIFICANCE_LEVEL / 2)
    return float(critical_value * values.std(ddof=1) / np.sqrt(len(values)))
