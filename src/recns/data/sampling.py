"""Sampling of a large log that preserves its density."""

import numpy as np

from recns.data.events import ANONYMOUS_USER, Events
from recns.data.interactions import InteractionMatrix

SMOOTHING_ITERATIONS = 8


def sample_dense_subgraph(events: Events, max_positives: int, seed: int) -> Events:
    """Return the events of users who are close in the graph, with about `max_positives` positives.

    Uniform sampling would leave few users per item. Each user instead gets a random key, the keys
    are repeatedly averaged over graph neighbors, and the users with the lowest keys are selected.
    """
    positive_users = events.users[events.clicked & (events.users != ANONYMOUS_USER)]
    if len(positive_users) <= max_positives:
        return events
    matrix = InteractionMatrix.from_events(events)
    positives, user_degrees = matrix.clicks.astype(np.float32), matrix.user_degrees.clip(min=1)
    keys = np.random.default_rng(seed).normal(size=matrix.n_users)
    for _ in range(SMOOTHING_ITERATIONS):
        keys = positives @ (keys @ positives / matrix.item_degrees) / user_degrees
    counts, order = np.bincount(positive_users, minlength=len(keys)), np.argsort(keys)
    order = order[counts[order] < max_positives / 100]  # a crawler would use up the budget
    selected = order[counts[order].cumsum() <= max_positives]
    is_large_enough = counts[selected].sum() > max_positives / 2
    return events.select_compact(np.isin(events.users, selected)) if is_large_enough else events
