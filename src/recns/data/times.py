"""Timestamps are Unix seconds, or other numbers that only order the events."""

from datetime import UTC, datetime

import numpy as np

from recns.config.splits import DAY
from recns.errors import RecnsError
from recns.kernels import Floats, Ints

MAX_UNIX_SECONDS = 1e11
"""The year 5138. A larger timestamp is in milliseconds, microseconds or nanoseconds."""
UNIT_SCALES = 1, 1e3, 1e6, 1e9
MIN_UNIX_SECONDS = 1e8
"""The year 1973. Timestamps that are all smaller are not Unix times."""
MAX_OUTLIER_FRACTION = 0.01
"""The fraction of the rows, at either end, that may have a wrong timestamp."""


def convert_to_seconds(times: Floats, source_name: str) -> Floats:
    """Convert `times` to seconds from the unit that most of them have."""
    if not len(times) or -MAX_UNIX_SECONDS <= times.min() <= times.max() <= MAX_UNIX_SECONDS:
        return times
    if times.max() > 100 * times.min():
        uses_unit = [((times > 9e8 * unit) & (times < 2.2e9 * unit)).any() for unit in UNIT_SCALES]
        if sum(uses_unit) > 1:
            raise RecnsError(f"The timestamps of {source_name} mix units, such as s and ms.")
    for _ in range(3):
        if 2 * np.count_nonzero(np.abs(times) > MAX_UNIX_SECONDS) > len(times):
            times = times / 1000
    return times


def get_robust_range(timestamps: Floats) -> tuple[float, float]:
    """Return (min, max), ignoring outliers beyond a gap of over a quarter of the rest's range."""
    tail = min(1 + int(MAX_OUTLIER_FRACTION * len(timestamps)), (len(timestamps) - 2) // 4)
    if tail < 1:
        return float(timestamps.min()), float(timestamps.max())
    partitioned = np.partition(timestamps, [tail, -tail - 1])
    lower, upper = np.sort(partitioned[: tail + 1])[::-1], np.sort(partitioned[-tail - 1 :])
    max_gap = max((upper[0] - lower[0]) / 4, DAY if upper[0] >= MIN_UNIX_SECONDS else 1)
    start, end = (t[np.append(abs(np.diff(t)) > max_gap, True).argmax()] for t in (lower, upper))
    return float(start), float(end)


def has_shared_clock(users: Ints, timestamps: Floats) -> bool:
    """Return whether timestamps compare across users, unlike positions that restart for each."""
    start, end = get_robust_range(timestamps)
    if start == end or end >= MIN_UNIX_SECONDS:
        return start != end
    first, _ = get_user_time_ranges(users, timestamps)
    return not len(first) or bool(np.median(first) > start + 1)


def get_user_time_ranges(users: Ints, timestamps: Floats) -> tuple[Floats, Floats]:
    """Return the first and last timestamp of each user who has a row, skipping anonymous rows."""
    users, timestamps = users[users >= 0], timestamps[users >= 0]
    first, last = np.full((2, users.max(initial=0) + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first, users, timestamps)
    np.maximum.at(last, users, timestamps)
    return first[first < np.inf], last[first < np.inf]


def format_time_range(times: Floats) -> str:
    first, last = float(times.min()), float(times.max())
    if first < 0 or not MIN_UNIX_SECONDS <= last <= MAX_UNIX_SECONDS:
        return f"times {first:.15g} to {last:.15g}"
    start, end = datetime.fromtimestamp(first, UTC), datetime.fromtimestamp(last, UTC)
    return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"


def parse_iso_time(text: str) -> float:
    """Return Unix seconds, assuming UTC if `text` has no time zone. Raises ValueError."""
    timestamp = datetime.fromisoformat(text)
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()


def format_iso_time(seconds: float) -> str:
    timestamp = np.datetime64(round(seconds * 1000), "ms")
    if seconds % 86400 == 0:
        return str(timestamp.astype("datetime64[D]"))
    return str(timestamp).removesuffix(".000") + "Z"
