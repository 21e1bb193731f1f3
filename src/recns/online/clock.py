"""Advances the model's current time. A replayed log advances it, and an outlier does not."""

import numpy as np

from recns.config.splits import DAY
from recns.data.timeline import Timeline
from recns.kernels import Floats
from recns.online.deduplication import ARRIVAL_TOLERANCE_SECONDS
from recns.online.stored_events import StoredEvents

MIN_JUMP_EVENTS = 100
"""This many consecutive events, all over a horizon ahead of `now`, advance it into their range."""
STALE_MODEL_SECONDS = 180 * DAY
"""If the training log ended longer ago, an event without a timestamp is assigned `now`."""
TIEBREAK_HORIZONS = 1e-9
"""The offset between such events, which preserves their order."""


class EventClock:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.now = timeline, timeline.now
        self._future_times: Floats = np.empty(0)
        self._undated_count = 0

    def assign_timestamps(self, stored: StoredEvents) -> Floats:
        """Advance `now` and return the events' timestamps, with given ones clipped to `now`."""
        timeline, times, received_at = self.timeline, stored.timestamps, stored.received_at
        is_wall_clock = timeline.is_unix_time & (timeline.now < received_at + DAY)
        is_recent_model = is_wall_clock & (received_at < timeline.now + STALE_MODEL_SECONDS)
        is_dated, previous_now = ~stored.is_timestamp_missing | is_recent_model, self.now
        is_real_time = is_recent_model & (times > received_at - ARRIVAL_TOLERANCE_SECONDS)
        clipped_times = np.where(is_wall_clock, np.minimum(times, received_at), times)
        self.now = float(clipped_times[is_real_time].max(initial=self.now))
        self._advance_now(clipped_times[is_dated])
        valid_times = np.where(is_dated & (times <= self.now), times, previous_now)
        undated_counts = self._undated_count + np.cumsum(~is_dated)
        self._undated_count += int((~is_dated).sum())
        offsets = timeline.horizon * TIEBREAK_HORIZONS * undated_counts
        imputed_times = np.maximum.accumulate(valid_times.clip(min=previous_now)) + offsets
        return np.where(is_dated, np.minimum(times, self.now), imputed_times)

    def _advance_now(self, times: Floats) -> None:
        self._advance_to_gap(times)
        while len(times := self._future_times) >= MIN_JUMP_EVENTS:
            middle_time = np.partition(times, MIN_JUMP_EVENTS // 2)[MIN_JUMP_EVENTS // 2]
            self.now = max(self.now, float(middle_time))
            self._advance_to_gap(times)

    def _advance_to_gap(self, times: Floats) -> None:
        """Advance `now` to the first gap of over a horizon, and keep the trailing run beyond it."""
        steps = np.sort(np.append(times[times > self.now], self.now))
        self.now = float(steps[np.append(np.diff(steps) > self.timeline.horizon, True).argmax()])
        reached = np.flatnonzero(times <= self.now)
        run = times[reached[-1] + 1 :] if len(reached) else np.append(self._future_times, times)
        self._future_times = run
