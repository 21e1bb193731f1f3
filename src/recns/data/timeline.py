"""What a log's timestamps mean: when now is, and how far ahead recommendations should be good."""

from typing import Literal, NamedTuple

import numpy as np

from recns.config.splits import DAY, HOUR, SECONDS_PER_UNIT, parse_duration
from recns.data.events import Events
from recns.data.times import (
    MIN_UNIX_SECONDS,
    get_robust_range,
    get_user_time_ranges,
    has_shared_clock,
)
from recns.errors import RecnsError
from recns.kernels import Floats

HORIZONS = 60, 600, HOUR, 6 * HOUR, DAY, 2 * DAY, 7 * DAY, 28 * DAY, 91 * DAY, 364 * DAY
DEFAULT_HORIZON = 7 * DAY
SESSION_GAP = HOUR / 2
MIN_WINDOWS = 5
"""The log spans at least this many horizons, so that it has several cutoffs."""
MIN_ACTIVE_USERS = 50
"""A sparse log gets a longer horizon, until this many users are active within it."""


class Timeline(NamedTuple):
    kind: Literal["clock", "order", "none"]
    """Timestamps that all users share, timestamps that order each user's own rows, or none."""
    now: float = 0
    horizon: float = 1
    start: float = 0

    @classmethod
    def from_events(cls, events: Events, horizon: str | None = None) -> "Timeline":
        timeline = _infer_timeline(events)
        if horizon is None:
            return timeline
        if timeline.kind != "clock":
            raise RecnsError(
                "A horizon needs timestamps that all users share, and this log has "
                f"{'none' if timeline.kind == 'none' else 'only an order'}. Leave it out."
            )
        if not timeline.is_unix_time and horizon[-1] in SECONDS_PER_UNIT:
            raise RecnsError(f"The times are plain numbers, so horizon cannot be {horizon!r}.")
        if 3 * parse_duration(horizon) > timeline.now - timeline.start:
            raise RecnsError(
                f"The horizon {horizon} is over a third of the log, which spans "
                f"{timeline.format_duration(timeline.now - timeline.start)}. Choose a shorter one."
            )
        return timeline._replace(horizon=parse_duration(horizon))

    @property
    def is_unix_time(self) -> bool:
        return self.kind == "clock" and self.now >= MIN_UNIX_SECONDS

    @property
    def session_gap(self) -> float:
        """The idle time that ends a session with no id: 30 minutes, as in a horizon of a week."""
        return SESSION_GAP if self.is_unix_time else SESSION_GAP * self.horizon / DEFAULT_HORIZON

    def format_duration(self, duration: float) -> str:
        """Return a text such as "12 days"."""
        if not self.is_unix_time:
            return f"{duration:.3g} steps of the log's clock"
        units = {"year": 365 * DAY, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
        fitting = (name for name, size in units.items() if duration >= 2 * size or duration == size)
        name = next(fitting, "second")
        count = round(duration / units[name])
        return f"{count} {name}{'s' * (count != 1)}"

    def describe_next_horizon(self) -> str:
        return f"the {self.format_duration(self.horizon)} after {self.format_time(self.now)}"

    def format_time(self, timestamp: float) -> str:
        if not self.is_unix_time:
            return f"{timestamp:.15g}"
        return str(np.datetime64(int(timestamp), "s").astype("datetime64[m]")).replace("T", " ")


def _infer_timeline(events: Events) -> Timeline:
    timestamps = events.timestamps
    start, now = (0, 0) if timestamps is None else get_robust_range(timestamps)
    if timestamps is None or start == now:
        return Timeline("none")
    if has_shared_clock(events.users, timestamps):
        return Timeline("clock", now, _choose_horizon(events, timestamps, start, now), start)
    first, last = get_user_time_ranges(events.users, timestamps)
    return Timeline("order", now, float((last - first).mean() or now - start) / 10, start)


def _choose_horizon(events: Events, timestamps: Floats, start: float, now: float) -> float:
    """Return a week, or less if the log is short, or more if it is sparse."""
    limit = (now - start) / MIN_WINDOWS
    if now < MIN_UNIX_SECONDS:
        return max(limit / 5, min(limit, float(np.diff(np.unique(timestamps)).min())))
    horizons: list[float] = [horizon for horizon in HORIZONS if horizon <= limit] or [limit]
    for horizon in (horizon for horizon in horizons if horizon >= DEFAULT_HORIZON):
        if len(np.unique(events.users[timestamps > now - horizon])) >= MIN_ACTIVE_USERS:
            return horizon
    return horizons[-1]
