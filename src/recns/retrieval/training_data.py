"""What a retriever is fitted on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recns.config.settings import Settings
from recns.data.events import Events
from recns.data.histories import UserHistories
from recns.data.ids import UNKNOWN
from recns.data.influence import get_anonymous_limit, limit_influence
from recns.data.interactions import InteractionMatrix
from recns.data.item_table import ItemTable
from recns.data.timeline import Timeline
from recns.data.visitors import count_users
from recns.io.archive import Arrays
from recns.kernels import Floats, Ints, Mask

if TYPE_CHECKING:
    from recns.nn.training.loop import Runtime


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Everything that is known at one cutoff."""

    events: Events
    histories: UserHistories
    items: ItemTable
    memory_budget_fraction: float = 1
    """The fraction of their usual memory that item-to-item tables get in a large catalogue."""

    @classmethod
    def from_events(cls, events: Events, timeline: Timeline, items: ItemTable) -> "TrainingData":
        """`events` are sorted by visitor and time. Those beyond `limit_influence` go."""
        events = limit_influence(events, timeline, get_anonymous_limit(events, timeline))
        return cls(events, UserHistories.from_events(events, timeline, count_users(events)), items)

    @property
    def user_count(self) -> int:
        """The visitors who are not anonymous, and who come first."""
        return int(np.count_nonzero(self.histories.users != UNKNOWN))

    @cached_property
    def catalogue(self) -> Mask:
        counts = np.bincount(self.events.items[self.events.clicked], minlength=len(self.items))
        return (counts > 0) | self.items.has_metadata

    @cached_property
    def interactions(self) -> InteractionMatrix:
        return InteractionMatrix.from_events(self.events)

    @cached_property
    def item_user_counts(self) -> Ints:
        positives = self.histories.positives.items
        return np.bincount(positives.values, minlength=self.histories.item_count)

    @cached_property
    def clipped_user_counts(self) -> Floats:
        return self.item_user_counts.clip(min=max(1, self.k_core_threshold)).astype(np.float32)

    @cached_property
    def k_core_threshold(self) -> int:
        """The k of a k-core filter, which shows as the most frequent user count, or else 0.

        In such a log a lower count reveals a held-out row, so counts are raised to k.
        """
        counts = self.item_user_counts
        mode = int(np.bincount(counts[counts > 0], minlength=1).argmax())
        return max(5, mode) if 2 < mode <= 10 and len(counts) > 1000 else 0


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """How a retriever is fitted. Only learned retrievers need a runtime."""

    settings: Settings
    runtime: "Runtime | None" = None
    title: str = "Training"
    """Names the run in progress bars and checkpoints."""
    previous: Arrays = field(default_factory=dict)
    """The retriever's `parameters` from an earlier state of the log. It may pop them."""
    retrievers: dict[str, Any] = field(default_factory=dict)
    """The retrievers that are fitted already. Learned ones are fitted first."""
