"""Limits on how much one visitor, or all anonymous ones together, can add to any count."""

import numpy as np

from recns.data.events import ANONYMOUS_USER, Events
from recns.data.timeline import Timeline
from recns.data.visitors import get_anonymous_mask, hash_ids
from recns.kernels import Ints, Mask, kernel

MAX_REPEATS = 5
"""Events of one visitor, item and outcome in one horizon that retrievers learn from."""
ANONYMOUS_PERIODS = 28
ANONYMOUS_FRACTION = 0.02
LIVE_CAPACITY = 1 << 20


class CounterTable:
    """Counts 64-bit keys in fixed memory. It starts again from empty once it is half full."""

    def __init__(self, capacity: int = LIVE_CAPACITY) -> None:
        self._keys, self._counts = np.zeros(capacity, np.int64), np.zeros(capacity, np.int32)
        self._size = np.zeros(1, np.int64)

    def count_keys(self, keys: Ints) -> Ints:
        """Return how many times each key has occurred before."""
        return _count_keys(keys, self._keys, self._counts, self._size)


def get_repeat_counts(
    events: Events, timeline: Timeline, table: CounterTable | None = None
) -> Ints:
    """Return the earlier events of the same visitor, item, outcome and horizon, for each row."""
    keys = _combine_keys(hash_ids(events.user_ids)[events.users], events, timeline, 1)
    counts = (table or CounterTable(2 * len(events) + 2)).count_keys(keys)
    return counts * (events.users != ANONYMOUS_USER)


def get_anonymous_limit(events: Events, timeline: Timeline) -> int:
    """Return how often anonymous visitors count for one item in each of a horizon's 28 periods.

    It is 1, or 2 where they are a third of the traffic, plus 2% of their usual events in a period.
    The usual traffic is the upper quartile's, which a burst does not move. Without any the limit
    is 0, which means once in a horizon, as for one visitor.
    """
    periods = _get_periods(events, timeline, ANONYMOUS_PERIODS)
    ages = periods.max(initial=0) - periods
    period_count = min(8 * ANONYMOUS_PERIODS, ages.max(initial=0) + 1)
    is_anonymous, is_recent = get_anonymous_mask(events), ages < period_count
    anonymous, total = (
        np.quantile(np.bincount(ages[mask], minlength=period_count), 0.75, method="lower")
        for mask in (is_recent & is_anonymous, is_recent)
    )
    return int(anonymous and 1 + (3 * anonymous >= total) + ANONYMOUS_FRACTION * anonymous)


def limit_influence(
    events: Events, timeline: Timeline, anonymous_limit: int, table: CounterTable | None = None
) -> Events:
    """Drop the events beyond either limit. A `table` carries the counts from call to call."""
    repeat_counts = get_repeat_counts(events, timeline, table)
    is_kept: Mask = repeat_counts < MAX_REPEATS
    if len(rows := np.flatnonzero(get_anonymous_mask(events) & (repeat_counts == 0))):
        period_count = ANONYMOUS_PERIODS if anonymous_limit else 1
        keys = _combine_keys(np.array([-1]), events.select(rows), timeline, period_count)
        counts = (table or CounterTable(2 * len(rows) + 2)).count_keys(keys)
        excess = rows[counts >= max(1, anonymous_limit)]
        pairs = events.users.astype(np.int64) * len(events.item_ids) + events.items
        is_kept[excess] = False
        is_kept &= ~np.isin(pairs, pairs[excess[events.users[excess] != ANONYMOUS_USER]])
    return events if is_kept.all() else events.select(is_kept)


def _get_periods(events: Events, timeline: Timeline, periods_per_horizon: int) -> Ints:
    if timeline.kind != "clock" or events.timestamps is None:
        return np.zeros(len(events), np.int64)
    elapsed = events.timestamps.clip(timeline.start, timeline.now) - timeline.start
    return (elapsed * (periods_per_horizon / timeline.horizon)).astype(np.int64)


def _combine_keys(keys: Ints, events: Events, timeline: Timeline, periods_per_horizon: int) -> Ints:
    for column in (
        events.items,
        events.outcomes,
        _get_periods(events, timeline, periods_per_horizon),
    ):
        keys = (keys + column) * np.int64(-7046029254386353131)  # 2^64 / the golden ratio
        keys ^= keys >> 29
    return keys


@kernel
def _count_keys(keys: Ints, table: Ints, counts: Ints, size: Ints) -> Ints:
    earlier = np.empty(len(keys), np.int32)
    for row, key in enumerate(keys):
        if 2 * size[0] >= len(table):
            size[0] = 0
            counts.fill(0)
        slot = key % len(table)
        while counts[slot] and table[slot] != key:
            slot = (slot + 1) % len(table)
        earlier[row], table[slot] = counts[slot], key
        size[0] += not counts[slot]
        counts[slot] += 1
    return earlier
