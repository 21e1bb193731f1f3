"""Splits of a log into a history and the events after it, from which the ranker learns."""

from typing import NamedTuple

import numpy as np

from recns.config.splits import SplitMethod
from recns.data.events import ANONYMOUS_USER, Events
from recns.data.splitting import select_held_out
from recns.data.timeline import Timeline
from recns.kernels import Mask

MIN_SPLITS, MAX_SPLITS = 3, 10
TARGET_USER_COUNT = 12_000
"""With a clock, cutoffs go back until their windows hold this many users, or half of the log."""
HELD_OUT_FRACTION = 0.1
"""Without a clock, the fraction of each user's items that become labels."""
TEST_USER_FRACTION = 0.25
"""Without a clock, the fraction of the users whose labels are kept for the report."""


class RankerSplit(NamedTuple):
    """Disjoint masks over the log: the retrievers' input, and the ranker's two sets of labels."""

    history_mask: Mask
    train_mask: Mask
    test_mask: Mask
    timeline: Timeline
    name: str


def create_ranker_splits(events: Events, timeline: Timeline, seed: int) -> list[RankerSplit]:
    """Return the splits, earliest first. Only the last has test rows."""
    if timeline.kind == "clock":
        return _split_by_time(events, timeline)
    method: SplitMethod = "last" if timeline.kind == "order" else "random"
    held_out, name = select_held_out(events.to_split_input(), HELD_OUT_FRACTION, method, seed, None)
    draws = np.random.default_rng([seed, 1]).random(len(events.user_ids))
    is_test = (draws < TEST_USER_FRACTION)[events.users]
    return [RankerSplit(~held_out, held_out & ~is_test, held_out & is_test, timeline, name)]


def get_window_masks(events: Events, timeline: Timeline, back: int) -> tuple[Mask, Mask, Timeline]:
    """Return the rows up to `back` horizons ago, those of the next horizon, and the cutoff."""
    assert events.timestamps is not None
    cutoff = timeline._replace(now=timeline.now - back * timeline.horizon)
    history_mask = events.timestamps <= cutoff.now
    end = timeline.now - (back - 1) * timeline.horizon
    return history_mask, ~history_mask & (events.timestamps <= end), cutoff


def _split_by_time(events: Events, timeline: Timeline) -> list[RankerSplit]:
    splits: list[RankerSplit] = []
    empty, user_count = np.zeros(len(events), bool), 0
    is_positive = events.clicked & (events.users != ANONYMOUS_USER)
    for back in range(1, 4 * MAX_SPLITS):
        history_mask, window_mask, cutoff = get_window_masks(events, timeline, back)
        history_fraction = (history_mask & is_positive).sum() / is_positive.sum()
        has_enough = user_count >= TARGET_USER_COUNT or history_fraction < 0.5
        if len(splits) >= (MIN_SPLITS if has_enough else MAX_SPLITS) or history_fraction < 0.05:
            break
        if active_count := len(np.unique(events.users[window_mask & is_positive])):
            train, test = (window_mask, empty) if splits else (empty, window_mask)
            name = cutoff.describe_next_horizon()
            splits.append(RankerSplit(history_mask, train, test, cutoff, name))
            user_count += active_count
    return splits[::-1]
