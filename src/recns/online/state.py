"""A model whose users also have their live events."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recns.data.histories import UserHistories
from recns.data.ids import UNKNOWN
from recns.data.timeline import Timeline
from recns.kernels import Mask
from recns.model.erasure import hash_user_id
from recns.model.state import MIN_CONFIRMATIONS, ModelState
from recns.online.clock import EventClock
from recns.online.ring_buffer import EventRingBuffer


@dataclass(frozen=True, eq=False, kw_only=True)
class OnlineModelState(ModelState):
    """For inference only: its pipeline and items are current, and `events` are the trained ones."""

    trained: ModelState
    recent: EventRingBuffer
    clock: EventClock
    session_users: dict[str, str]
    """The user of each session that was joined to one by a live event."""

    @classmethod
    def from_trained(cls, trained: ModelState) -> "OnlineModelState":
        values = {field.name: getattr(trained, field.name) for field in fields(trained)}
        live: dict[str, Any] = {"recent": EventRingBuffer(), "clock": EventClock(trained.timeline)}
        return cls(**values, **live, trained=trained, session_users={})

    @cached_property
    def histories(self) -> UserHistories:
        events = replace(self.trained.histories.events, item_ids=self.items.ids)
        return replace(self.trained.histories, events=events, timeline=self.timeline)

    @cached_property
    def is_unconfirmed(self) -> Mask:
        """An id that only live events name is unconfirmed on a log of any size."""
        mask = self.pipeline.popularity.user_counts < MIN_CONFIRMATIONS
        mask[: len(self.trained.items)] = False
        return mask & ~self.items.has_metadata | super().is_unconfirmed

    def get_session_visitor(self, session_id: str) -> str:
        return self.session_users.get(session_id) or self.trained.get_session_visitor(session_id)

    @cached_property
    def has_embedding(self) -> Mask:
        return np.pad(self.trained.has_embedding, (0, len(self.items) - len(self.trained.items)))

    @property
    def current_timeline(self) -> Timeline:
        return self.timeline._replace(now=self.clock.now)

    def get_histories_by_id(self, visitor_ids: NDArray[np.object_]) -> UserHistories:
        known, purged = self.histories.events.user_ids, self.trained.tombstones
        users = known.get_indices(visitor_ids)
        keys = [*map(hash_user_id, np.where(users == UNKNOWN, visitor_ids, known.strings[users]))]
        if self.tombstones is not purged:  # the trained model still holds a deleted user
            users[[self.tombstones.get(key) != purged.get(key) for key in keys]] = UNKNOWN
        histories = replace(self.histories.take(users), timeline=self.current_timeline)
        rows, indices = self.recent.find_events(keys)
        if not len(rows):
            return histories
        names = histories.events.columns.keys() & self.recent.columns.keys()
        columns: dict[str, Any] = dict.fromkeys(histories.events.columns) | {"users": rows}
        columns |= {name: self.recent.columns[name][indices] for name in names}
        return histories.append(replace(histories.events, **columns))
