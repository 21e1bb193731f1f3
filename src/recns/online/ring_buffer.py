"""The most recent online events of all users, in a fixed amount of memory."""

from collections.abc import Iterable

import numpy as np

from recns.data.events import ANONYMOUS_USER, COLUMN_DTYPES, Events
from recns.kernels import Ints, kernel

CAPACITY = 1 << 21
MAX_EVENTS_PER_USER = 2000
"""Bounds the cost of a request for a crawler's history."""
COLUMNS = "items", "outcomes", "timestamps", "event_types", "ratings", "quantities"


class EventRingBuffer:
    """A ring buffer, indexed by a chained hash table of user id hashes. It stores no user id.

    Events have sequence numbers from 1, and each links to the previous event of its hash bucket.
    """

    def __init__(self, capacity: int = CAPACITY) -> None:
        self.event_count = 0
        self.columns = {name: np.zeros(capacity, COLUMN_DTYPES[name]) for name in COLUMNS}
        self._keys, self._links = np.zeros((2, capacity), np.int64)
        self._heads = np.zeros(capacity // 4, np.int64)

    def add_events(self, user_hashes: Iterable[str], events: Events) -> None:
        """`user_hashes` has one hash for each id in `events.user_ids`."""
        events = events.select(np.flatnonzero(events.users != ANONYMOUS_USER)[-len(self._keys) :])
        indices = (self.event_count + 1 + np.arange(len(events))) % len(self._keys)
        for name, column in self.columns.items():
            column[indices] = events.get_column(name)
        self._keys[indices] = keys = _to_keys(user_hashes)[events.users]
        _link_events(keys, self.event_count + 1, self._heads, self._links)
        self.event_count += len(events)

    def find_events(self, user_hashes: Iterable[str]) -> tuple[Ints, Ints]:
        """Return each event's index in `user_hashes` and in `columns`, by user, oldest first."""
        queries = _to_keys(user_hashes)
        return _find_events(queries, self.event_count, self._heads, self._links, self._keys)

    def drop_users(self, user_hashes: Iterable[str]) -> None:
        used_keys = self._keys[: self.event_count + 1]
        used_keys[np.isin(used_keys, _to_keys(user_hashes))] = -1


def _to_keys(user_hashes: Iterable[str]) -> Ints:
    return np.array([int(user_hash[:15], 16) for user_hash in user_hashes], np.int64)


@kernel
def _link_events(keys: Ints, first_number: int, heads: Ints, links: Ints) -> None:
    for number, key in enumerate(keys, first_number):
        links[number % len(links)] = heads[key % len(heads)]
        heads[key % len(heads)] = number


@kernel
def _find_events(
    queries: Ints, event_count: int, heads: Ints, links: Ints, keys: Ints
) -> tuple[Ints, Ints]:
    users, indices = [0][:0], [0][:0]
    for user in range(len(queries) - 1, -1, -1):
        number, max_length = heads[queries[user] % len(heads)], len(indices) + MAX_EVENTS_PER_USER
        while number > max(0, event_count - len(keys)) and len(indices) < max_length:
            if keys[number % len(keys)] == queries[user]:
                users.append(user)
                indices.append(number % len(keys))
            number = links[number % len(keys)]
    return np.array(users[::-1], np.int32), np.array(indices[::-1], np.int64)
