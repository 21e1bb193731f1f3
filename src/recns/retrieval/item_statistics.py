"""Each item's exponentially decayed event counts."""

import numpy as np

from recns.data.events import DISLIKE, IMPRESSION_ONLY, Events
from recns.data.histories import UserHistories
from recns.data.timeline import Timeline
from recns.kernels import Floats

HALF_LIVES = {"1/30": 1 / 30, "1/7": 1 / 7, "1/2": 1 / 2, "2": 2, "8": 8, "inf": np.inf}
"""In horizons."""
STATISTICS = {
    **{f"positives[{name}]": half_life for name, half_life in HALF_LIVES.items()},
    **{f"impressions[{name}]": HALF_LIVES[name] for name in ("1/7", "2", "inf")},
    "users[2]": 2,
    **dict.fromkeys(["users[inf]", "expected", "dislikes", "ratings", "rating_sum"], np.inf),
}
"""The half-life of each statistic."""
ROW = {name: index for index, name in enumerate(STATISTICS)}
NEVER = 1e4
"""The age, in horizons, of an event that has not happened."""


def count_events(events: Events, timeline: Timeline) -> tuple[Floats, Floats]:
    """Return sum(2^(-age / half-life)) as STATISTICS x items, and two rows of ages.

    The ages are those of each item's first and last positive. Every positive counts as one user.
    """
    item_count, is_positive, ages = len(events.item_ids), events.clicked, np.zeros(len(events))
    if timeline.kind == "clock" and events.timestamps is not None:
        ages = (
            timeline.now - events.timestamps.clip(timeline.start, timeline.now)
        ) / timeline.horizon
    ratings = np.full(len(events), np.nan, "f") if events.ratings is None else events.ratings
    if events.read_options and (top := events.read_options.rating_top):
        ratings = ratings.clip(-top, top)
    masks = dict.fromkeys(["positives", "users", "expected"], is_positive)
    masks |= dict.fromkeys(["ratings", "rating_sum"], ~np.isnan(ratings))
    masks["impressions"] = events.outcomes == IMPRESSION_ONLY
    masks["dislikes"] = events.outcomes == DISLIKE
    statistics = np.zeros((len(STATISTICS), item_count), np.float32)
    for row, (name, half_life) in zip(statistics, STATISTICS.items(), strict=True):
        if (mask := masks[name.partition("[")[0]]).any():
            weights = ratings[mask] if name == "rating_sum" else np.exp2(-ages[mask] / half_life)
            row[:] = np.bincount(events.items[mask], weights, item_count)
    age_range = np.full((2, item_count), [[0], [NEVER]], np.float32)
    for row, reduction in zip(age_range, (np.maximum, np.minimum), strict=True):
        reduction.at(row, events.items[is_positive], ages[is_positive].astype(np.float32))
    return statistics, age_range


def get_robust_first_ages(histories: UserHistories) -> Floats:
    """Return the age at which each item reached its second visitor, or 0 if it has not.

    One visitor with a wrong clock therefore cannot make an item look old.
    """
    events, item_count = histories.events, histories.item_count
    ages = histories.ages[events.clicked].astype(np.float32)
    items, users = events.items[events.clicked], events.users[events.clicked]
    oldest, second = np.zeros((2, item_count), np.float32)
    np.maximum.at(oldest, items, ages)
    first_users, is_oldest = np.full(item_count, -1), ages == oldest[items]
    first_users[items[is_oldest]] = users[is_oldest]
    is_other = users != first_users[items]
    np.maximum.at(second, items[is_other], ages[is_other])
    return second
