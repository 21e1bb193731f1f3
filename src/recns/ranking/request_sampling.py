"""Samples next-click and basket requests from the events after a cutoff, each with its answer."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from recns.config.inference import BASKET, NEXT_CLICK, RequestType
from recns.data.events import Events
from recns.data.histories import UserHistories
from recns.data.ids import UNKNOWN
from recns.data.ordering import get_group_positions
from recns.data.timeline import Timeline
from recns.kernels import Floats, Ints, Mask
from recns.kernels.ragged import RaggedArray, build_pair_matrix
from recns.retrieval.basket import BasketRetriever
from recns.retrieval.groups import GroupRetriever
from recns.retrieval.query import Query
from recns.retrieval.session import SessionRetriever

MAX_REQUESTS_PER_VISITOR = 30
MAX_BASKET_SIZE, LIVE_FRACTION = 5, 0.25
TIME_MARGIN = 1e-9
"""Horizons by which a request precedes its answer, so that no rounding reveals it."""


class RequestSample(NamedTuple):
    query: Query
    relevant: csr_array
    """A row for each request."""


class RequestSampler:
    """`events` are sorted by visitor and time. Requests are drawn from those after the cutoff."""

    def __init__(self, events: Events, cutoff: Timeline, user_count: int, seed: int) -> None:
        assert events.timestamps is not None
        self.events, self.timestamps, self.cutoff = events, events.timestamps, cutoff
        self.user_count, self.rng = user_count, np.random.default_rng(seed)
        self.margin = TIME_MARGIN * cutoff.horizon

    def sample(self, request_type: RequestType, limit: int) -> RequestSample | None:
        sample = (self._sample_clicks if request_type == NEXT_CLICK else self._sample_baskets)(
            limit
        )
        if sample is None:
            return None
        allowed = np.ones(len(self.events.item_ids), bool)  # live events add items too
        return sample._replace(query=replace(sample.query, allowed_items=allowed, k=10))

    def _sample_clicks(self, limit: int) -> RequestSample | None:
        """A request comes at a random time between a session's positives on different items."""
        rows, is_continuation = self._find_groups(SessionRetriever)
        previous, rows = rows[:-1][is_continuation[1:]], rows[1:][is_continuation[1:]]
        events, times = self.events, self.timestamps
        is_label = (times[rows] > times[previous] + self.margin) & (
            events.items[rows] != events.items[previous]
        )
        chosen = self._choose(rows, is_label & (times[rows] > self.cutoff.now), limit)
        if not len(chosen):
            return None
        previous, rows = previous[chosen], rows[chosen]
        now = self.rng.uniform(np.maximum(times[previous], self.cutoff.now), times[rows])
        now = np.minimum(now, times[rows] - self.margin)
        order = np.argsort(now)
        histories = self._get_histories(events.users[rows[order]], now[order])
        shape = len(rows), len(events.item_ids)
        relevant = build_pair_matrix(np.arange(len(rows)), events.items[rows[order]], shape)
        return RequestSample(Query(histories, request_type=NEXT_CLICK), relevant)

    def _sample_baskets(self, limit: int) -> RequestSample | None:
        """A request holds 1 to 5 items of an order, and half of them are anonymous.

        Only `LIVE_FRACTION` of them see live events, so the ranker also suits a server without any.
        """
        rows, is_continuation = self._find_groups(BasketRetriever)
        events, starts, rng = self.events, rows[~is_continuation], self.rng
        shape = len(starts), len(events.item_ids)
        orders = build_pair_matrix(np.cumsum(~is_continuation) - 1, events.items[rows], shape)
        is_label = (np.diff(orders.indptr) > 1) & (self.timestamps[starts] > self.cutoff.now)
        chosen = self._choose(starts, is_label, limit)
        if not len(chosen):
            return None
        chosen = np.resize(chosen, min(limit, 4 * len(chosen)))  # other parts of the same orders
        is_live, is_identified = rng.random((2, len(chosen))) < [[LIVE_FRACTION], [0.5]]
        now = np.where(is_live, self.timestamps[starts[chosen]] - self.margin, self.cutoff.now)
        chosen, now = chosen[order := np.argsort(now, kind="stable")], now[order]
        items = RaggedArray.from_csr(orders[chosen])
        shuffled = items.values[np.lexsort((rng.random(len(items.values)), items.row_indices))]
        sizes = rng.integers(1, np.minimum(MAX_BASKET_SIZE + 1, items.lengths))
        is_given = items.positions < sizes.repeat(items.lengths)
        baskets = RaggedArray(items.offsets, shuffled).filter(is_given)
        pairs = items.row_indices[~is_given], shuffled[~is_given]
        visitors = np.where(is_identified, events.users[starts[chosen]], UNKNOWN)
        query = Query.from_baskets(self._get_histories(visitors, now), baskets, BASKET)
        return RequestSample(query, build_pair_matrix(*pairs, (len(chosen), shape[1])))

    def _find_groups(self, retriever: type[GroupRetriever]) -> tuple[Ints, Mask]:
        """Return recent rows by group and time, and whether each continues the row before it."""
        recent = np.flatnonzero(self.timestamps > self.cutoff.now - self.cutoff.horizon / 7)
        rows, keys = retriever.get_keys(self.events.select(recent))
        rows, keys = recent[rows[order := np.argsort(keys, kind="stable")]], keys[order]
        is_near = np.diff(self.timestamps[rows], prepend=0) <= retriever.get_max_gap(self.cutoff)
        return rows, (keys == np.roll(keys, 1)) & (is_near | (keys & 1 == 0)) & (
            np.arange(len(rows)) > 0
        )

    def _choose(self, rows: Ints, mask: Mask, limit: int) -> Ints:
        chosen = self.rng.permutation(np.flatnonzero(mask))
        counts = get_group_positions(self.events.users[rows[chosen]])
        return chosen[counts < MAX_REQUESTS_PER_VISITOR][:limit]

    def _get_histories(self, visitors: Ints, now: Floats) -> UserHistories:
        """Return what a server that was trained up to the cutoff knows of each visitor by `now`."""
        histories = UserHistories.from_events(self.events, self.cutoff, self.user_count)
        histories = histories.take(visitors.astype(np.int32))
        events, rows = histories.events, histories.sequences.row_indices
        assert events.timestamps is not None
        is_known = events.timestamps <= now[rows]
        users = histories.users
        users[rows[is_known & events.clicked & (events.timestamps > self.cutoff.now)]] = UNKNOWN
        offsets = histories.sequences.filter(is_known).offsets
        return UserHistories(events.select(is_known), offsets, users, self.cutoff, now)
