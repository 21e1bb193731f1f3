"""The events of a batch of users, and their distinct items by recency."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recns.data.appending import TIME_STEP, append_events
from recns.data.events import DISLIKE, IMPRESSION_ONLY, NO_IDS, POSITIVE, RETURN, Events
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.returns import apply_returns
from recns.data.timeline import Timeline
from recns.kernels import Floats, Ints, Mask, kernel
from recns.kernels.parallel import get_index_buffer, map_batches
from recns.kernels.ragged import RaggedArray, group_indices

MAX_EVENT_TYPES = 8
"""Event types that the ranker distinguishes. Later ones still count by their outcome."""
RECENCY_DECAY = np.float32(0.7)
"""An item's weight is RECENCY_DECAY ** recency_rank."""


class RecentItems(NamedTuple):
    """Each user's distinct items of one outcome, newest first."""

    items: RaggedArray
    recency_ranks: Floats
    """The number of those items with a later timestamp."""
    ages: Floats
    """Horizons since each item's latest event."""
    event_type_bits: Ints

    def truncate(self, max_items: int) -> "RecentItems":
        """Keep each user's latest `max_items`, which bounds the cost of a crawler."""
        if len(self.ages) <= max_items:
            return self
        (items, ranks, ages, bits), mask = self, self.items.positions < max_items
        return RecentItems(items.filter(mask), ranks[mask], ages[mask], bits[mask])


@dataclass(frozen=True, eq=False)
class UserHistories:
    events: Events
    """Grouped by user, oldest first."""
    offsets: Ints
    users: Ints
    """Each user's index in the model, or UNKNOWN if it was not trained on exactly these events."""
    timeline: Timeline
    request_times: Floats | None = None
    """In a replay, each history's own now."""

    @classmethod
    def from_events(
        cls, events: Events, timeline: Timeline, user_count: int | None = None
    ) -> "UserHistories":
        """Return every history of sorted `events`. Those from `user_count` on are anonymous."""
        offsets = events.users.searchsorted(np.arange(len(events.user_ids) + 1, dtype=np.int32))
        identified = events.select(slice(offsets[0], None))
        users = np.arange(len(events.user_ids), dtype=np.int32)
        users[len(users) if user_count is None else user_count :] = UNKNOWN
        return cls(identified, (offsets - offsets[0]).astype(np.int32), users, timeline)

    @classmethod
    def from_items(cls, items: Ints, log: Events, timeline: Timeline) -> "UserHistories":
        """Return what `append_items` makes of an empty history of `log`, with less work."""
        users, outcomes = np.zeros(len(items), np.int32), np.full(len(items), POSITIVE, np.int8)
        is_clock, steps = timeline.kind == "clock", np.arange(1.0, len(items) + 1)
        start, step = (timeline.now, TIME_STEP) if is_clock else (timeline.start, 1)
        times = None if log.timestamps is None else start + steps * (step * timeline.horizon)
        events = Events(NO_IDS, log.item_ids, users, items, outcomes, times)
        offsets = np.array([0, len(items)], np.int32)
        return cls(events, offsets, np.array([UNKNOWN], np.int32), timeline)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def sequences(self) -> RaggedArray:
        return RaggedArray(self.offsets, self.events.items)

    @property
    def item_count(self) -> int:
        return len(self.events.item_ids)

    @property
    def is_cold_start(self) -> Mask:
        return self.offsets[1:] == self.offsets[:-1]

    @property
    def now(self) -> Floats:
        times = self.request_times
        return np.full(len(self), self.timeline.now) if times is None else times

    def take(self, rows: Ints) -> "UserHistories":
        """Return the histories at `rows`. That of UNKNOWN is empty."""
        sequences, indices = self.sequences.take(rows)
        users = np.where(rows == UNKNOWN, rows, self.users[rows])
        times = None if self.request_times is None else self.request_times[rows]
        events = self.events.select(indices)
        return UserHistories(events, sequences.offsets, users, self.timeline, times)

    def append(self, new_events: Events, step: float = 1) -> "UserHistories":
        """Return these histories with more events, whose `users` are row indices of this batch.

        A user with a new positive or return loses their index, as their embedding is stale.
        """
        row_ids = Vocabulary.from_strings(map(str, range(len(self))))
        events = replace(self.events, users=self.sequences.row_indices, user_ids=row_ids)
        timestamps = new_events.timestamps if self.timeline.kind == "clock" else None
        new_events = replace(new_events, user_ids=row_ids, timestamps=timestamps)
        events = append_events(events, new_events, self.timeline, step=step)
        order = events.users if events.timestamps is None else events.timestamps
        events = apply_returns(events.select(np.lexsort((order, events.users))))
        users = self.users.copy()
        users[new_events.users[new_events.clicked | (new_events.outcomes == RETURN)]] = UNKNOWN
        offsets = events.users.searchsorted(np.arange(len(self) + 1)).astype(np.int32)
        return UserHistories(events, offsets, users, self.timeline, self.request_times)

    def append_items(self, items: Ints) -> "UserHistories":
        """Return one user's history followed by positives on `items`, oldest first."""
        users, outcomes = np.zeros(len(items), np.int32), np.full(len(items), POSITIVE, np.int8)
        events = Events(NO_IDS, self.events.item_ids, users, items, outcomes)
        return self.append(events, step=self.timeline.horizon)

    def append_baskets(self, baskets: RaggedArray) -> "UserHistories":
        """Return these histories followed by simultaneous positives on each one's basket."""
        rows, outcomes = baskets.row_indices, np.full(len(baskets.values), POSITIVE, np.int8)
        times = self.now[rows] + TIME_STEP * self.timeline.horizon
        return self.append(
            Events(NO_IDS, self.events.item_ids, rows, baskets.values, outcomes, times)
        )

    @cached_property
    def as_exposures(self) -> "UserHistories":
        """The same histories with every event as a positive of no type."""
        outcomes = np.ones_like(self.events.outcomes)
        events = replace(self.events, outcomes=outcomes, event_types=None, event_type_names=NO_IDS)
        return replace(self, events=events)

    @cached_property
    def ages(self) -> Floats:
        """Horizons since each event. Without a clock, a user's now is their own last event."""
        timestamps, timeline = self.events.timestamps, self.timeline
        if timestamps is None or timeline.kind == "none" or not len(timestamps):
            return np.zeros(len(self.events))
        now = self.now if timeline.kind == "clock" else timestamps[self.offsets[1:] - 1]
        return np.maximum(now.repeat(self.sequences.lengths) - timestamps, 0) / timeline.horizon

    @cached_property
    def event_types(self) -> Ints:
        types = self.events.event_types
        return np.full(len(self.events), UNKNOWN, np.int32) if types is None else types

    @cached_property
    def positives(self) -> RecentItems:
        return self._get_recent_items(POSITIVE)

    @cached_property
    def impressions(self) -> RecentItems:
        return self._get_recent_items(IMPRESSION_ONLY)

    @cached_property
    def dislikes(self) -> RecentItems:
        return self._get_recent_items(DISLIKE)

    def _get_recent_items(self, outcome: int) -> RecentItems:
        timestamps = self.ages if self.events.timestamps is None else self.events.timestamps
        columns = self.events.outcomes == outcome, timestamps, self.ages, self.event_types
        index_buffer = get_index_buffer(self.item_count)
        offsets, items, *rest = _find_recent_items(self.sequences, *columns, index_buffer)
        return RecentItems(RaggedArray(offsets, items), *rest)


def sort_by_user(events: Events) -> Events:
    """Sort by user and then time, anonymous rows first. The input order changes nothing."""
    primary = "users", "timestamps", "items", "outcomes", "event_types"
    columns = events.columns
    keys = [columns[name] for name in dict.fromkeys([*primary, *columns]) if name in columns][::-1]
    rows_by_user = group_indices(events.users + 1, len(events.user_ids) + 1)

    def sort_batch(users: Ints) -> Ints:  # a batch of users stays in the CPU cache
        rows = rows_by_user.take(users)[0].values
        return rows[np.lexsort([key[rows] for key in keys])]

    order = np.concatenate(map_batches(sort_batch, np.arange(len(events.user_ids) + 1), 1024))
    events = events if (order[1:] > order[:-1]).all() else events.select(order)
    return replace(events, is_ordered=events.is_ordered and events.timestamps is not None)


@kernel
def _find_recent_items(
    sequences: RaggedArray, mask: Mask, timestamps: Floats, ages: Floats, types: Ints, indices: Ints
) -> tuple[Ints, Ints, Floats, Floats, Ints]:
    size, count = len(mask), 0
    offsets, items = np.zeros(len(sequences.offsets), np.int32), np.empty(size, np.int32)
    ranks, item_ages = np.empty(size, np.float32), np.empty(size, np.float32)
    bits = np.empty(size, np.int32)
    for user in range(len(offsets) - 1):
        timestamp, rank = np.inf, 0
        for row in range(sequences.offsets[user + 1] - 1, sequences.offsets[user] - 1, -1):
            item = sequences.values[row]
            if not mask[row]:
                continue
            if timestamps[row] != timestamp:
                timestamp, rank = timestamps[row], count - offsets[user]
            if indices[item] < 0:
                indices[item], items[count], bits[count] = count, item, 0
                ranks[count], item_ages[count] = rank, ages[row]
                count += 1
            if 0 <= types[row] < MAX_EVENT_TYPES:
                bits[indices[item]] |= 1 << types[row]
        offsets[user + 1] = count
        for index in range(offsets[user], count):
            indices[items[index]] = -1
    return offsets, items[:count], ranks[:count], item_ages[:count], bits[:count]
