"""Non-personalised retrieval: trending and popular items."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from recns.config.inference import NEXT_VISIT
from recns.config.settings import Settings
from recns.data.events import Events
from recns.data.influence import CounterTable, get_repeat_counts
from recns.data.timeline import Timeline
from recns.kernels import Floats, Ints, Mask
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import select_first_k
from recns.retrieval.base import Attribution, Explanation, Explanations, Features, Retriever
from recns.retrieval.item_statistics import (
    HALF_LIVES,
    NEVER,
    ROW,
    STATISTICS,
    count_events,
    get_robust_first_ages,
)
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData

PRIOR_COUNT = 5
"""Events of average outcome that are added to every item, and twice to every user."""
RANKED_ROWS = [ROW[f"positives[{half_life}]"] for half_life in ("1/2", "1/30", "8", "inf")]
EXACT_RANKS = 1000
"""The ranks of each ranking that an incremental update keeps in exact order."""
DECAY_STEP = 1e-3
"""Horizons after which live counts are decayed, which costs a pass over the catalogue."""
UNTIMED = "positives[inf] impressions[inf] click_rate dislike_rate rating is_unseen".split()


@dataclass
class LiveState:
    counters: CounterTable
    pending_count: int = 0
    """The events that were added in place since the last recount."""


@dataclass(frozen=True, eq=False)
class PopularityRetriever(Retriever):
    """Features are logarithms of decayed counts, with one event of a visitor in a horizon."""

    feature_groups: ClassVar = {
        "demand": ("positives", "fraction", "users", "first_age", "last_age", "is_unseen", "gap"),
        "exposure": ("impressions", "click_rate"),
        "rating": ("rating", "dislike_rate"),
    }

    statistics: Floats
    """STATISTICS x items."""
    ages: Floats
    """Horizons since each item's first and last positive."""
    k_core_threshold: float
    """An item with fewer positives gets average ones up to this count."""
    now: float
    live: LiveState | None = field(default=None, kw_only=True)
    """None in a trained retriever, which is never changed in place."""

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self:
        histories, timeline = data.histories, data.histories.timeline
        events, (_, items), size = histories.events, histories.positives.items, histories.item_count
        counted = events.select(get_repeat_counts(events, timeline) == 0)
        statistics, ages = count_events(counted, timeline)
        ages[0] = np.where(data.item_user_counts > 1, get_robust_first_ages(histories), ages[0])
        decays = 0.5 ** (histories.positives.ages / 2)
        statistics[ROW["users[2]"]] = np.bincount(items, decays, size)
        statistics[ROW["users[inf]"]] = data.item_user_counts
        # Some users click nearly everything, so clicks are compared with their viewers' own rates.
        clicks = np.bincount(events.users, events.clicked, len(histories))
        clicks += 2 * PRIOR_COUNT * events.clicked.mean()
        rates = clicks / (histories.sequences.lengths + 2 * PRIOR_COUNT)
        statistics[ROW["expected"]] = np.bincount(counted.items, rates[counted.users], size)
        anonymous = data.events.select(slice(len(data.events) - len(events)))
        retriever = cls(statistics, ages, float(data.k_core_threshold), timeline.now)
        return retriever._recount(anonymous, timeline)

    @classmethod
    def update_items(cls, current: Self | None, data: TrainingData) -> Self | None:
        return current and current._recount(data.events.select(slice(0)), data.histories.timeline)

    def observe(self, events: Events, timeline: Timeline) -> Self:
        """Add events in place while totals and ages are nearly current. Empty `events` flush."""
        live = self.live or LiveState(CounterTable())
        is_current = self.live is not None and len(events.item_ids) == len(self.counts)
        if is_current and not len(events) and not live.pending_count and timeline.now == self.now:
            return self
        is_flush = not len(events)
        events = events.select(get_repeat_counts(events, timeline, live.counters) == 0)
        live.pending_count += len(events)
        is_few = live.pending_count <= max(len(self.counts), self._totals[1]["positives[2]"] / 20)
        is_recent = timeline.now <= self.now + DECAY_STEP * timeline.horizon
        if is_current and is_few and is_recent and not is_flush:
            self._add_in_place(events, timeline._replace(now=self.now))
            return self
        return replace(self._recount(events, timeline), live=LiveState(live.counters))

    @property
    def counts(self) -> Floats:
        return self.statistics[ROW["positives[inf]"]]

    @property
    def user_counts(self) -> Floats:
        return self.statistics[ROW["users[inf]"]]

    @property
    def decayed_counts(self) -> Floats:
        return self.statistics[ROW["positives[2]"]]

    @cached_property
    def normalized_popularity(self) -> Floats:
        return self.decayed_counts / max(self.decayed_counts.max(), np.float32(1e-9))

    @cached_property
    def rankings(self) -> list[Ints]:
        """Item indices in descending order of each of RANKED_ROWS."""
        return list(np.argsort(-self.statistics[RANKED_ROWS], kind="stable").astype(np.int32))

    def retrieve_candidates(self, query: Query, encoding: None) -> list[Ints]:
        has_clock = query.histories.timeline.kind == "clock"
        if query.request_type != NEXT_VISIT:
            return [select_first_k(self.rankings[2], query.get_candidate_filter(1))]
        factors = (1.2, 0.4, 0.6, 0.4) if has_clock else (0.2, 0, 0, 0.4)
        pairs = zip(self.rankings, factors, strict=True)
        return [select_first_k(items, query.get_candidate_filter(f)) for items, f in pairs if f]

    def compute_features(self, query: Query, encoding: None, items: RaggedArray) -> Features:
        if query.request_type != NEXT_VISIT:  # those requests have counts as of their own time
            return {}
        (names, table), histories = self._feature_table, query.histories
        features = dict(zip(names, table.take(items.values, axis=0, mode="clip").T, strict=True))
        if histories.timeline.kind == "none":
            return {name: features[name] for name in names if name in UNTIMED}
        seeds = histories.positives.items
        seed_features, rows = table.take(seeds.values, axis=0, mode="clip"), seeds.row_indices
        has_seeds, lengths = (seeds.lengths > 0).repeat(items.lengths), seeds.lengths.clip(min=1)
        for name in ("positives[inf]", "positives[2]", "first_age"):
            means = np.bincount(rows, seed_features[:, names.index(name)], len(histories)) / lengths
            gaps = features[name] - means.astype("f").repeat(items.lengths)
            features[f"gap[{name}]"] = gaps * has_seeds
        return features

    def explain(self, query: Query, encoding: None, score: Attribution) -> Explanations:
        exposure = score.sum_group("exposure")
        yield Explanation(f"{'often' if exposure > 0 else 'seldom'} chosen when shown", exposure)
        rating = score.sum_group("rating")
        yield Explanation(f"its ratings count {'for' if rating > 0 else 'against'} it", rating)
        timeline, total = query.histories.timeline, score.sum_group("demand")
        periods = {"7 days": "this week", "1 day": "today"}
        period = periods.get(timeline.format_duration(timeline.horizon), "lately")
        if total <= 0:
            text = "less in demand than other candidates"
        elif timeline.kind != "clock":
            text = "popular"
        elif score.item >= len(self.counts) or self.ages[0, score.item] < 1:
            text = f"new {period}"
        else:  # at a steady rate, a decayed count is proportional to its half-life
            short_term = self.statistics[ROW["positives[1/2]"], score.item]
            is_rising = 4 * short_term > 1.3 * self.decayed_counts[score.item]
            text = f"{'rising' if is_rising else 'popular'} {period}"
        yield Explanation(text, total)

    def is_valid(self, user_count: int, item_count: int) -> bool:
        shapes = (len(STATISTICS), item_count), (2, item_count)
        return (self.statistics.shape, self.ages.shape) == shapes

    def _recount(self, events: Events, timeline: Timeline) -> Self:
        """Return a copy with more events, decayed to `timeline.now`."""
        statistics, ages = count_events(events, timeline)
        elapsed, known = (timeline.now - self.now) / timeline.horizon, slice(len(self.counts))
        decays = 0.5 ** (elapsed / np.array([*STATISTICS.values()]))
        statistics[:, known] += self.statistics * decays[:, None]
        first, last = np.where(self.ages[1] < NEVER, self.ages + elapsed, self.ages)
        first = np.where(self.counts > 0, first, ages[0, known])  # no later event makes it older
        ages[:, known] = first, np.minimum(ages[1, known], last)
        return type(self)(statistics, ages, self.k_core_threshold, float(timeline.now))

    def _add_in_place(self, events: Events, timeline: Timeline) -> None:
        """Count events at a cost that does not depend on the catalogue. Totals stay as they are."""
        (_, table), rankings, item_ranks = self._feature_table, self.rankings, self._item_ranks
        items, indices = np.unique(events.items, return_inverse=True)
        compact = replace(events, items=indices, item_ids=events.item_ids[items])
        statistics, (first, last) = count_events(compact, timeline)
        self.ages[0, items] = np.where(self.counts[items] > 0, self.ages[0, items], first)
        self.statistics[:, items] += statistics
        self.ages[1, items] = np.minimum(self.ages[1, items], last)
        table[items] = self._build_features(self.statistics[:, items], self.ages[:, items])[1]
        table[items[_is_unexposed(self.statistics[:, items])]] = table[-1]
        for ranking, ranks, row in zip(rankings, item_ranks, RANKED_ROWS, strict=True):
            moving = np.sort(np.append(ranking[:EXACT_RANKS], items[ranks[items] >= EXACT_RANKS]))
            free_ranks = np.sort(ranks[moving])
            ranking[free_ranks] = moving[np.argsort(-self.statistics[row, moving], kind="stable")]
            ranks[ranking[free_ranks]] = free_ranks

    @cached_property
    def _item_ranks(self) -> Ints:
        ranks = np.empty((len(RANKED_ROWS), len(self.counts)), np.int32)
        np.put_along_axis(ranks, np.array(self.rankings), np.arange(len(self.counts)), axis=1)
        return ranks

    @cached_property
    def _feature_table(self) -> tuple[list[str], Floats]:
        """The features of every item, and then of one without events."""
        statistics = np.pad(self.statistics, ((0, 0), (0, 1)))
        names, table = self._build_features(statistics, np.c_[self.ages, [0, NEVER]])
        # An item without events gets the median features, and the ranker learns from `is_unseen`.
        seen = table[:-1][self.counts > 0, :-1]
        table[_is_unexposed(statistics), :-1] = np.median(seen[:: len(table) // 5000 + 1], axis=0)
        return names, table

    @cached_property
    def _totals(self) -> tuple[Floats, dict[str, float]]:
        """The statistics of an average positive, and each one's sum after the k-core correction."""
        sums = self.statistics.sum(axis=1)
        average = sums / max(1, self.counts.sum())
        missing = (self.k_core_threshold - np.append(self.counts, 0)).clip(min=0).sum()
        return average[:, None], dict(zip(STATISTICS, sums + average * missing, strict=True))

    def _build_features(self, statistics: Floats, ages: Floats) -> tuple[list[str], Floats]:
        (average, totals), counts = self._totals, statistics[ROW["positives[inf]"]]
        missing = (self.k_core_threshold - counts).clip(min=0)
        stats = dict(zip(STATISTICS, statistics + average * missing, strict=True))
        positives, dislikes = stats["positives[inf]"], stats["dislikes"]
        names = [f"positives[{half_life}]" for half_life in HALF_LIVES]
        features = {name: np.log(stats[name] + 0.1) for name in names}
        for half_life in ("1/7", "1/2"):  # a growing log or a quiet day does not shift fractions
            fraction = stats[name := f"positives[{half_life}]"] / (totals[name] + 1e-9)
            features[f"fraction[{half_life}]"] = np.log(fraction + 1e-5)
        features["users[2]"] = np.log(stats["users[2]"] + 0.1)
        features["first_age"], features["last_age"] = np.log(ages + 0.03)
        if totals["impressions[inf]"]:
            names = [f"impressions[{half_life}]" for half_life in ("1/7", "2", "inf")]
            features |= {name: np.log1p(stats[name]) for name in names}
            ratio = (positives + PRIOR_COUNT) / (stats["expected"] + PRIOR_COUNT)
            features["click_rate"] = np.log(ratio)
        if totals["dislikes"]:
            features["dislike_rate"] = dislikes / (dislikes + positives + PRIOR_COUNT)
        if totals["ratings"]:
            mean = totals["rating_sum"] / totals["ratings"]
            smoothed = (stats["rating_sum"] + PRIOR_COUNT * mean) / (stats["ratings"] + PRIOR_COUNT)
            features["rating"] = smoothed - mean
        features["is_unseen"] = (counts == 0) * (self.k_core_threshold == 0)
        return list(features), np.stack([*features.values()], axis=1, dtype=np.float32)


class UserCountRetriever(PopularityRetriever):
    """Scores items by their user count for users with no positive, if there is no second stage."""

    feature_groups: ClassVar = {"demand": ("users",)}

    @classmethod
    def is_enabled(cls, settings: Settings) -> bool:
        return not settings.second_stage

    @cached_property
    def _ranking(self) -> Ints:
        return np.argsort(-self.user_counts, kind="stable").astype(np.int32)

    def encode(self, query: Query) -> Mask:
        return query.histories.positives.items.lengths == 0

    def retrieve_candidates(self, query: Query, encoding: Any) -> list[Ints]:
        return [select_first_k(self._ranking, query.result_filter)] if encoding.any() else []

    def compute_features(self, query: Query, encoding: Any, items: RaggedArray) -> Features:
        if not encoding.any():
            return {}
        return {"users": self.user_counts[items.values] * encoding.repeat(items.lengths)}

    def explain(self, query: Query, encoding: Any, score: Attribution) -> Explanations:
        yield Explanation("popular", score.contributions["users"])


def _is_unexposed(statistics: Floats) -> Mask:
    return statistics[ROW["positives[inf]"]] + statistics[ROW["impressions[inf]"]] == 0
