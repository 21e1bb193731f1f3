"""Appending new events to a log. Updates, the server and request histories all do it here."""

from dataclasses import replace

import numpy as np

from recns.data.events import Events
from recns.data.ordering import get_group_positions
from recns.data.timeline import Timeline
from recns.data.times import get_robust_range

TIME_STEP = 1e-6
"""Horizons between a user's consecutive events that have no timestamp, on a log with a clock."""


def append_events(
    events: Events,
    new_events: Events,
    timeline: Timeline,
    max_offset: float = np.inf,
    step: float = 1,
) -> Events:
    """Return `events` followed by `new_events`, with timestamps that continue `timeline`.

    - With a clock, new events keep their timestamps. Those without any happen just after now,
      by at most `max_offset` horizons. With TIME_STEP, an update does not advance now.
    - With an order only, each user's new events follow that user's last one, `step` apart.
    - If only `new_events` have timestamps, all of `events` precede them.
    """
    new_events, timestamps = new_events.reindex_like(events), new_events.timestamps
    if events.is_ordered and timestamps is not None:
        new_events, timestamps = new_events.select(np.argsort(timestamps, kind="stable")), None
    if timestamps is None and events.timestamps is not None:
        has_clock = timeline.kind == "clock"
        last = np.full(len(new_events.user_ids) + 1, timeline.now if has_clock else timeline.start)
        np.maximum.at(last, events.users, events.timestamps)
        steps = 1 + get_group_positions(new_events.users)
        step_size = TIME_STEP * timeline.horizon if has_clock else step
        timestamps = last[new_events.users] + steps * step_size
        if has_clock:
            timestamps = np.minimum(timestamps, timeline.now + max_offset * timeline.horizon)
    elif timestamps is not None and events.timestamps is None and len(timestamps):
        start, _ = get_robust_range(timestamps)
        events = replace(events, timestamps=np.full(len(events), start - 1))
    return events.concatenate(replace(new_events, timestamps=timestamps))
