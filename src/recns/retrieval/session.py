"""Retrieval for the next click: transitions, similar sessions, and the session's own items."""

from typing import Any, ClassVar

import numpy as np

from recns.config.inference import NEXT_CLICK
from recns.data.events import Events
from recns.data.ids import Vocabulary
from recns.data.timeline import Timeline
from recns.kernels import Floats, Ints, Mask
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.matrices import stack_columns
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import select_top_k
from recns.retrieval.base import Attribution, Explanation, Explanations, Features
from recns.retrieval.groups import GroupRetriever, Neighborhoods, transform_probabilities
from recns.retrieval.query import Query

WINDOW, MAX_SEEDS, MAX_OWN_EVENTS = 8, 4, 50
GAPS = np.arange(-WINDOW, WINDOW + 1)
CHANNELS = "after", "next", "before", "after_short_term", "similar_sessions"
OWN_HALF_LIVES = 1 / 15, 2, 128
"""In session gaps: 2 minutes, 1 hour and 64 hours."""


class SessionRetriever(GroupRetriever):
    """Features are probabilities of an item near the last item and near the last four."""

    feature_groups: ClassVar = {
        "related": ("log", "root"),
        "demand": ("count",),
        "own": ("own_count", "steps_back", "in_session"),
        "request": ("seed_count", "elapsed", "position", "distinct_fraction"),
    }
    request_types = (NEXT_CLICK,)
    explanation = "often viewed after {}"
    gap_weights = (np.c_[GAPS > 0, GAPS == 1, GAPS < 0] / abs(GAPS).clip(min=1)[:, None]).astype(
        "f"
    )

    @classmethod
    def get_groups(cls, events: Events) -> tuple[Mask, Ints, Vocabulary]:
        return events.clicked, events.get_column("sessions"), events.session_ids

    @classmethod
    def get_max_gap(cls, timeline: Timeline) -> float:
        return timeline.session_gap

    @classmethod
    def find_continuations(cls, gaps: Floats) -> Mask:
        return gaps > 0

    def get_seeds(self, query: Query) -> RaggedArray:
        return query.histories.positives.truncate(MAX_SEEDS).items

    def get_seed_weights(self, seeds: RaggedArray) -> Floats:
        return (0.5**seeds.positions).astype(np.float32)

    def retrieve_candidates(self, query: Query, encoding: Neighborhoods) -> list[Ints]:
        items, ranks, *_ = query.histories.positives.truncate(MAX_OWN_EVENTS)
        own = select_top_k(items, -ranks, query.get_candidate_filter(0.6))
        return [own, *super().retrieve_candidates(query, encoding)]

    def compute_features(
        self, query: Query, encoding: Neighborhoods, items: RaggedArray
    ) -> Features:
        seeds = encoding.seeds
        weights = {"last": seeds.positions == 0, "recent": self.get_seed_weights(seeds)}
        matrix = stack_columns(weights, len(seeds.values))
        sums = encoding.graph.sum_weights(encoding.rows, matrix, items, query.item_count)
        names = [f"{channel}_{name}" for channel in CHANNELS for name in weights]
        probabilities = dict(zip(names, sums.reshape(len(names), len(items.values)), strict=True))
        features = super().compute_features(query, encoding, items)
        return (
            features | transform_probabilities(probabilities) | _compute_own_features(query, items)
        )

    def explain(self, query: Query, encoding: Neighborhoods, score: Attribution) -> Explanations:
        yield from super().explain(query, encoding, score)
        if score.item in query.histories.positives.items.values:
            yield Explanation("viewed recently", score.sum_group("own"), score.item)
        else:
            yield Explanation("not viewed yet", score.sum_group("own"))


def _compute_own_features(query: Query, items: RaggedArray) -> Features:
    """The session is the latest run of positives with no gap over `Timeline.session_gap`."""
    histories, size = query.histories, len(query.histories)
    events = RaggedArray(histories.offsets, np.arange(len(histories.events), dtype=np.int32))
    events = events.filter(histories.events.clicked)
    steps_back = events.lengths.repeat(events.lengths) - 1 - events.positions
    events, steps_back = (
        events.filter(steps_back < MAX_OWN_EVENTS),
        steps_back[steps_back < MAX_OWN_EVENTS],
    )
    rows, own_items = events.row_indices, histories.events.items[events.values]
    ages = (
        histories.ages[events.values] * histories.timeline.horizon / histories.timeline.session_gap
    )
    lengths, is_start = np.minimum(events.lengths, MAX_OWN_EVENTS), -np.diff(ages, prepend=0) > 1
    np.minimum.at(lengths, rows[is_start], steps_back[is_start] + 1)
    in_session = steps_back < lengths[rows]
    columns: dict[str, Any] = {f"own_count[{h:.2g}]": 0.5 ** (ages / h) for h in OWN_HALF_LIVES}
    columns |= {f"steps_back[{steps}]": steps_back == steps for steps in (1, 2, 3)}
    columns["in_session"] = in_session
    graph = WeightedAdjacency(
        RaggedArray(events.offsets, own_items), stack_columns(columns, len(ages))
    )
    queries, ones = RaggedArray.from_singletons(np.arange(size)), np.ones((size, 1), np.float32)
    sums = graph.sum_weights(queries, ones, items, query.item_count)[:, 0]
    distinct = np.unique((rows.astype(np.int64) << 32 | own_items)[in_session]) >> 32
    request_features = {
        "elapsed": np.log(np.bincount(rows, ages * (steps_back == 0), size) + 0.01),
        "position": np.log1p(lengths),
        "distinct_fraction": np.bincount(distinct, minlength=size) / lengths.clip(min=1),
    }
    features = dict(zip(columns, np.log1p(3 * sums), strict=True))
    return features | {name: row.repeat(items.lengths) for name, row in request_features.items()}
