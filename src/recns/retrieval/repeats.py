"""Repeat consumption: a user's own items, and their own activity."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from recns.data.events import IMPRESSION_ONLY, POSITIVE
from recns.data.histories import MAX_EVENT_TYPES, UserHistories
from recns.kernels import Floats, Ints, kernel
from recns.kernels.parallel import get_index_buffer, map_batches
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import fill_row_indices, select_top_k
from recns.retrieval.base import (
    ACTIVITY_TEXT,
    Attribution,
    Explanation,
    Explanations,
    Features,
    Retriever,
)
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData

# Rows of the (user, item) statistics. A count for each event type follows from TYPE_COUNTS on.
EVENTS, VISITS, FIRST_AGE, LAST_AGE, VISITS_SINCE_LAST, VISITS_SINCE_FIRST = range(6)
LONG_TERM, SHORT_TERM, STREAK, IMPRESSIONS, IMPRESSION_AGE, RATING, TYPE_COUNTS = range(6, 13)
VISIT_GAP = 0.02
"""Events less than this many horizons apart belong to one visit."""
PRIOR_COUNT = 5
MIN_REPEAT_RATE = 0.03
"""From this many repeat visits for each (user, item) pair, repeats are recommended."""


@dataclass(frozen=True, eq=False)
class RepeatRetriever(Retriever):
    feature_groups: ClassVar = {
        "user": ("user_items", "user_impressions", "user_repeats", "user_absence", "user_age"),
        "impressions": ("impressions", "impression_age"),
        "positives": (
            *("is_repeat", "events", "rating", "events_by_type", "visits", "long_term_count"),
            *("short_term_count", "last_age", "first_age", "visits_since", "visit_fraction"),
            *("streak", "overdue", "repeat_rate"),
        ),
    }

    repeat_rates: Floats
    """For each item, (repeat visits + 5 * the mean rate) / (users + 5). The last is that mean."""

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self:
        items, size = data.histories.positives.items.values, data.histories.item_count + 1
        repeats = _count_repeat_visits(data.histories)
        totals = np.bincount(items, repeats, size) + PRIOR_COUNT * repeats.mean()
        return cls((totals / (np.bincount(items, minlength=size) + PRIOR_COUNT)).astype(np.float32))

    def retrieve_candidates(self, query: Query, encoding: None) -> list[Ints]:
        items, heaps = query.histories.positives.items, []
        if len(items.values) and query.exclude in ("nothing", "auto"):
            scores = _compute_statistics(query.histories, items)[LONG_TERM]
            scores *= (0.2 + self.repeat_rates.take(items.values, mode="clip")) ** 0.25
            heaps.append(select_top_k(items, scores, query.get_candidate_filter(1.6)))
        shown, ranks, *_ = query.histories.impressions
        if len(ranks):
            heaps.append(select_top_k(shown, -ranks, query.get_candidate_filter(0.2)))
        return heaps

    def compute_features(self, query: Query, encoding: None, items: RaggedArray) -> Features:
        histories, stats = query.histories, _compute_statistics(query.histories, items)
        logs, is_repeat = np.log1p(stats), stats[EVENTS] > 0
        sequences, item_counts = histories.sequences, histories.positives.items.lengths
        event_counts = np.bincount(sequences.row_indices, histories.events.clicked, len(histories))
        user_features = {
            "user_items": np.log1p(item_counts),
            "user_impressions": np.log1p(histories.impressions.items.lengths),
            "user_repeats": np.log((event_counts + 1) / (item_counts + 1)),
        }
        features = {"is_repeat": is_repeat, "events": logs[EVENTS]}
        features |= {"impressions": logs[IMPRESSIONS], "rating": stats[RATING]}
        for index, name in enumerate(histories.events.event_type_names.strings[:MAX_EVENT_TYPES]):
            features[f"events_by_type[{name}]"] = logs[TYPE_COUNTS + index]
        if histories.timeline.kind != "none":
            interval = (stats[FIRST_AGE] - stats[LAST_AGE]) / (stats[VISITS] - 1).clip(min=1)
            features |= {
                "visits": logs[VISITS],
                "long_term_count": np.log1p(10 * stats[LONG_TERM]),
                "short_term_count": np.log1p(10 * stats[SHORT_TERM]),
                "last_age": is_repeat * np.log(stats[LAST_AGE] + 0.03),
                "first_age": is_repeat * np.log(stats[FIRST_AGE] + 0.03),
                "visits_since": logs[VISITS_SINCE_LAST],
                "visit_fraction": stats[VISITS] / (stats[VISITS_SINCE_FIRST] + 1),
                "streak": np.log1p(3 * stats[STREAK]),
                "overdue": (stats[VISITS] > 1) * np.log((stats[LAST_AGE] + 0.1) / (interval + 0.1)),
                "impression_age": (stats[IMPRESSIONS] > 0) * np.log(stats[IMPRESSION_AGE] + 0.03),
                "repeat_rate": np.log(self.repeat_rates.take(items.values, mode="clip") + 0.01),
            }
        if histories.timeline.kind == "clock":
            ages, offsets = np.append(histories.ages, 0), histories.offsets
            for name, rows in (("user_absence", offsets[1:] - 1), ("user_age", offsets[:-1])):
                user_features[name] = np.log(ages[rows] + 0.03) * (sequences.lengths > 0)
        return features | {name: row.repeat(items.lengths) for name, row in user_features.items()}

    def explain(self, query: Query, encoding: None, score: Attribution) -> Explanations:
        target = RaggedArray.from_singletons(np.array([score.item]))
        stats = _compute_statistics(query.histories, target)[:, 0].tolist()
        timeline = query.histories.timeline
        yield Explanation(ACTIVITY_TEXT, score.sum_group("user"))
        yield Explanation(
            "shown before, and not chosen" if stats[IMPRESSIONS] else "not shown before",
            score.sum_group("impressions"),
        )
        total, text = score.sum_group("positives"), "chosen before"
        if not stats[EVENTS]:
            yield Explanation("not chosen before", total)
            return
        if timeline.kind == "clock" and stats[VISITS] > 2:
            interval = timeline.horizon * (stats[FIRST_AGE] - stats[LAST_AGE]) / (stats[VISITS] - 1)
            text = f"chosen about every {timeline.format_duration(interval)}"
        elif timeline.kind == "clock" and stats[LAST_AGE] > 0:
            timestamp = timeline.now - stats[LAST_AGE] * timeline.horizon
            text = f"last chosen at {timeline.format_time(timestamp)}"
        yield Explanation(text, total, score.item)

    def is_valid(self, user_count: int, item_count: int) -> bool:
        return self.repeat_rates.ndim == 1 and 0 < len(self.repeat_rates) <= item_count + 1


def has_frequent_repeats(histories: UserHistories) -> bool:
    return bool(_count_repeat_visits(histories).mean() >= MIN_REPEAT_RATE)


def _count_repeat_visits(histories: UserHistories) -> Floats:
    """Return the visits after the first, up to 3, for each user's positive items."""

    def count_batch(rows: Ints) -> Floats:
        batch = histories.take(rows)
        return (_compute_statistics(batch, batch.positives.items)[VISITS] - 1).clip(max=3)

    return np.concatenate(map_batches(count_batch, np.arange(len(histories), dtype=np.int32), 4096))


def _compute_statistics(histories: UserHistories, items: RaggedArray) -> Floats:
    events, indices = histories.events, get_index_buffer(histories.item_count)
    type_count = min(MAX_EVENT_TYPES, len(events.event_type_names))
    stats = np.zeros((TYPE_COUNTS + type_count, len(items.values)), np.float32)
    ratings = np.empty(0, "f") if events.ratings is None else events.ratings
    columns = events.outcomes, histories.ages, histories.event_types, ratings
    _accumulate_statistics(histories.sequences, *columns, items, stats, indices)
    return stats


@kernel
def _accumulate_statistics(
    sequences: RaggedArray,
    outcomes: Ints,
    ages: Floats,
    types: Ints,
    ratings: Floats,
    items: RaggedArray,
    stats: Floats,
    indices: Ints,
) -> None:
    """LONG_TERM and SHORT_TERM count visits with half-lives of 16 horizons and of 2."""
    for user in range(len(sequences.offsets) - 1):
        for pair in range(items.offsets[user], items.offsets[user + 1]):
            indices[items.values[pair]] = pair
        later_visits, visit_age = -1, -np.inf
        for row in range(sequences.offsets[user + 1] - 1, sequences.offsets[user] - 1, -1):
            pair, age = indices[sequences.values[row]], ages[row]
            if age > visit_age + VISIT_GAP:
                later_visits, visit_age = later_visits + 1, age
            if pair >= 0 and outcomes[row] == IMPRESSION_ONLY:
                if not stats[IMPRESSIONS, pair]:
                    stats[IMPRESSION_AGE, pair] = age
                stats[IMPRESSIONS, pair] += 1
            if pair < 0 or outcomes[row] != POSITIVE:
                continue
            if not stats[EVENTS, pair]:
                stats[LAST_AGE, pair], stats[VISITS_SINCE_LAST, pair] = age, later_visits
                if len(ratings) and ratings[row] == ratings[row]:
                    stats[RATING, pair] = abs(ratings[row])
            if not stats[EVENTS, pair] or age > stats[FIRST_AGE, pair] + VISIT_GAP:
                stats[VISITS, pair] += 1
                stats[LONG_TERM, pair] += 0.5 ** (age / 16)
                stats[SHORT_TERM, pair] += 0.5 ** (age / 2)
                stats[STREAK, pair] += 0.8**later_visits
                stats[VISITS_SINCE_FIRST, pair] = later_visits + 1
            stats[EVENTS, pair] += 1
            stats[FIRST_AGE, pair] = age
            if 0 <= types[row] < len(stats) - TYPE_COUNTS:
                stats[TYPE_COUNTS + types[row], pair] += 1
        fill_row_indices(items, user, indices, -1)
