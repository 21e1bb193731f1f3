"""The order of each user's events in a log without timestamps."""

import numpy as np

from recns.kernels import Floats, Ints

MIN_PAIR_COUNT = 100
MIN_SWAP_RATE = 0.2
"""Six chronological logs had 0.26 to 0.5, the same logs in Python set order 0.13, and sorted 0."""


def get_group_positions(users: Ints) -> Ints:
    """Return, for each row, the number of earlier rows with the same user."""
    order, positions = np.argsort(users, kind="stable"), np.empty(len(users), np.int32)
    positions[order] = np.arange(len(order)) - users[order].searchsorted(users[order])
    return positions


def is_plausibly_chronological(users: Ints, items: Ints) -> bool:
    """Return whether the row order varies between users, unlike an order that is sorted by item.

    The swap rate of an adjacent item pair is the probability that two occurrences differ in order.
    """
    order = np.argsort(users, kind="stable")
    users, items = users[order], items[order].astype(np.int64)
    is_pair = (users[1:] == users[:-1]) & (items[1:] != items[:-1])
    left, right = items[:-1][is_pair], items[1:][is_pair]
    keys = np.minimum(left, right) << 32 | np.maximum(left, right)
    _, pairs, counts = np.unique(keys, return_inverse=True, return_counts=True)
    ascending, counts = np.bincount(pairs, left < right)[counts > 1], counts[counts > 1]
    swap_rates = 2 * ascending * (counts - ascending) / (counts * (counts - 1))
    return len(swap_rates) >= MIN_PAIR_COUNT and bool(swap_rates.mean() >= MIN_SWAP_RATE)


def find_first_users(users: Ints, groups: Ints, times: Floats | None, group_count: int) -> Ints:
    """Return the user of each group's earliest identified row, or -1 if it has none."""
    rows = np.flatnonzero((users >= 0) & (groups >= 0))
    if times is not None:
        rows = rows[np.argsort(times[rows], kind="stable")]
    first_users = np.full(group_count, -1, np.int32)
    distinct, first = np.unique(groups[rows], return_index=True)
    first_users[distinct] = users[rows[first]]
    return first_users
