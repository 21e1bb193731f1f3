"""What the session and basket retrievers share: live co-occurrence within groups of events."""

from abc import abstractmethod
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from recns.data.events import ANONYMOUS_USER, Events
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.timeline import Timeline
from recns.data.visitors import hash_ids
from recns.kernels import Floats, Ints, Mask
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import select_top_k
from recns.retrieval.base import (
    ACTIVITY_TEXT,
    Attribution,
    Explanation,
    Explanations,
    Features,
    Retriever,
)
from recns.retrieval.event_index import HALF_LIVES, PREVIOUS_IN_GROUP, EventIndex
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData

MAX_EVENTS = 2_000_000
"""The latest events are indexed. Live ones may add as many again before the oldest are dropped."""
TRENDING_EVENTS = 400
"""The most frequent items of so many latest events are candidates too."""
MAX_VISITORS = 1 << 30
MIN_CONTINUATIONS, MIN_CONTINUATION_FRACTION = 100, 0.05


class Neighborhoods(NamedTuple):
    """The encoding of a query: a row of `graph` for each of its seeds."""

    seeds: RaggedArray
    graph: WeightedAdjacency
    seed_counts: Floats
    heads: Ints
    times: Floats

    @property
    def rows(self) -> RaggedArray:
        return RaggedArray(self.seeds.offsets, np.arange(len(self.seed_counts), dtype=np.int32))


@dataclass(frozen=True, eq=False)
class GroupRetriever(Retriever):
    gap_weights: ClassVar[Floats]
    explanation: ClassVar[str]

    users: Ints
    items: Ints
    times: Floats
    """In horizons."""
    keys: Ints
    max_gap: float
    live_index: EventIndex | None = field(default=None, kw_only=True)

    @classmethod
    @abstractmethod
    def get_groups(cls, events: Events) -> tuple[Mask, Ints, Vocabulary]:
        """Return the rows that count, and their groups. Without an id, time gaps decide."""

    @classmethod
    @abstractmethod
    def get_max_gap(cls, timeline: Timeline) -> float:
        """Return the longest gap within a group that has no id."""

    @classmethod
    @abstractmethod
    def find_continuations(cls, gaps: Floats) -> Mask:
        """Of events that follow another of their group by `gaps`, return the possible labels."""

    @abstractmethod
    def get_seeds(self, query: Query) -> RaggedArray: ...

    @abstractmethod
    def get_seed_weights(self, seeds: RaggedArray) -> Floats: ...

    @classmethod
    def get_keys(cls, events: Events) -> tuple[Ints, Ints]:
        """Return the rows that count in time order, and their keys for `EventIndex`."""
        mask, groups, ids = cls.get_groups(events)
        assert events.timestamps is not None
        rows = np.flatnonzero(mask & ((groups != UNKNOWN) | (events.users != ANONYMOUS_USER)))
        rows = rows[np.argsort(events.timestamps[rows], kind="stable")]
        by_id, by_visitor = (
            hash_ids(ids)[groups[rows]],
            hash_ids(events.user_ids)[events.users[rows]],
        )
        return rows, np.where(groups[rows] != UNKNOWN, by_id & ~1, by_visitor | 1)

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self | None:
        events, timeline = data.events, data.histories.timeline
        if timeline.kind != "clock" or events.timestamps is None:
            return None
        rows, keys = (column[-MAX_EVENTS:] for column in cls.get_keys(events))
        times = np.minimum(events.timestamps[rows], timeline.now) / timeline.horizon
        max_gap = cls.get_max_gap(timeline) / timeline.horizon
        retriever = cls(events.users[rows], events.items[rows], times, keys, max_gap)
        previous = retriever.index.rows.links[: len(rows), PREVIOUS_IN_GROUP]
        count = cls.find_continuations((times - times[previous])[previous >= 0]).sum()
        return (
            retriever
            if count >= max(MIN_CONTINUATIONS, MIN_CONTINUATION_FRACTION * len(rows))
            else None
        )

    @cached_property
    def index(self) -> EventIndex:
        return self.live_index or EventIndex(self.items, self.times, self.keys, self.max_gap)

    def copy_index(self) -> Self:
        """Return a retriever that can observe events without changing this one."""
        return replace(self, live_index=deepcopy(self.live_index))

    def observe(self, events: Events, timeline: Timeline) -> Self:
        retriever, index = self, self.live_index
        if index is None or index.size > 2 * MAX_EVENTS:
            old = self if index is None else index.rows
            end = len(self.items) if index is None else index.size
            kept = slice(max(0, end - MAX_EVENTS), end)
            index = EventIndex(old.items[kept], old.times[kept], old.keys[kept], self.max_gap)
            retriever = replace(self, live_index=index)
        if len(events) and events.timestamps is not None:
            rows, keys = self.get_keys(events)
            times = np.minimum(events.timestamps[rows], timeline.now) / timeline.horizon
            retriever.index.append(events.items[rows], times, keys)
        return retriever

    def select_users(self, mask: Mask) -> Self:
        """Visitors beyond `mask` are anonymous."""
        users = np.where(self.users < len(mask), self.users, ANONYMOUS_USER)
        indices = np.append(np.cumsum(mask, dtype=np.int32) - 1, np.int32(ANONYMOUS_USER))
        kept = np.append(mask, True)[users]
        columns = self.items[kept], self.times[kept], self.keys[kept]
        return type(self)(indices[users[kept]], *columns, self.max_gap)

    def drop_groups(self, events: Events) -> Self:
        """Return a copy without the sessions or orders that `events` belong to."""
        kept = ~np.isin(self.keys, self.get_keys(events)[1])
        columns = self.users[kept], self.items[kept], self.times[kept], self.keys[kept]
        return type(self)(*columns, self.max_gap)

    def encode(self, query: Query) -> Neighborhoods:
        seeds, times = self.get_seeds(query), query.histories.now / query.histories.timeline.horizon
        heads = self.index.get_heads(times.max())
        graph, counts = self.index.count_neighbors(
            heads, times, seeds, self.gap_weights, query.item_count
        )
        return Neighborhoods(seeds, graph, counts, heads, times)

    def retrieve_candidates(self, query: Query, encoding: Neighborhoods) -> list[Ints]:
        (lists, weights), seed_weights = encoding.graph, self.get_seed_weights(encoding.seeds)
        graph = WeightedAdjacency(lists, weights @ np.ones((weights.shape[1], 1), np.float32))
        scored = graph.propagate(encoding.rows, seed_weights, query.item_count)
        latest = self.index.get_latest_items(encoding.times, TRENDING_EVENTS)
        graph = WeightedAdjacency(latest, (20 / (20 + latest.positions[:, None])).astype("f"))
        rows = RaggedArray.from_singletons(np.arange(len(encoding.times)))
        trending = graph.propagate(rows, np.ones(len(encoding.times), "f"), query.item_count)
        pairs = (scored, 3), (trending, 1.2)
        return [select_top_k(*each, query.get_candidate_filter(factor)) for each, factor in pairs]

    def compute_features(
        self, query: Query, encoding: Neighborhoods, items: RaggedArray
    ) -> Features:
        counts = self.index.count_items(encoding.heads, encoding.times, items)
        features = dict(zip([f"count[{h}]" for h in HALF_LIVES], np.log(counts + 0.1), strict=True))
        rows, weights = encoding.seeds.row_indices, self.get_seed_weights(encoding.seeds)
        seed_counts = np.bincount(rows, weights * np.log(encoding.seed_counts), len(encoding.times))
        return features | {"seed_count": seed_counts.astype("f").repeat(items.lengths)}

    def explain(self, query: Query, encoding: Neighborhoods, score: Attribution) -> Explanations:
        (_, seeds), rows = encoding.seeds, encoding.rows.values
        weights = encoding.graph.get_weights_to(rows, score.item, query.item_count).sum(axis=0)
        weights *= self.get_seed_weights(encoding.seeds)
        total, demand = score.sum_group("related"), score.sum_group("demand")
        default = "seldom chosen with these items" if total < 0 else "fits the current items"
        yield from score.divide(total, seeds, weights, self.explanation, default)
        yield Explanation("in demand now" if demand > 0 else "less in demand now", demand)
        yield Explanation(ACTIVITY_TEXT, score.sum_group("request"))

    def is_valid(self, user_count: int, item_count: int) -> bool:
        columns = self.users, self.items, self.times, self.keys
        return (
            [(c.dtype, c.shape) for c in columns]
            == [(t, (len(self.items),)) for t in ("i4", "i4", "f8", "i8")]
            and RaggedArray.from_singletons(self.items).is_valid(item_count)
            and self.users.min(initial=0) >= ANONYMOUS_USER
            and self.users.max(initial=0) < MAX_VISITORS
        )


def transform_probabilities(probabilities: Features) -> Features:
    """Return ln(p + 0.001) and sqrt(p) of each, which spread the small and the large ones."""
    features = {f"log[{name}]": np.log(p + np.float32(1e-3)) for name, p in probabilities.items()}
    return features | {f"root[{name}]": np.sqrt(p) for name, p in probabilities.items()}
