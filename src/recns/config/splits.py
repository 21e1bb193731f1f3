"""Defaults of a split, shared by Python and the command line."""

import re
from typing import Literal

from recns.errors import RecnsError

SplitMethod = Literal["auto", "last", "random", "time"]
TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.1
"""The fraction of positives that is held out for hyperparameter search."""
HOUR, DAY = 3600, 86400
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}


def parse_duration(text: str) -> float:
    """Convert text such as "7d" or "12h" to seconds. A bare number is in the timestamps' unit."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([smhdw]?)", text)
    if not match or not float(match[1]):
        raise RecnsError(f"{text!r} is not a duration such as 12h, 7d or 4w.")
    return float(match[1]) * SECONDS_PER_UNIT.get(match[2], 1)
