"""Small training data, and calls of one retriever with raw ids."""

import numpy as np
from helpers import DAY, START_TIMESTAMP, log_of

from recns.config.settings import Settings
from recns.data.histories import sort_by_user
from recns.data.item_table import ItemTable
from recns.data.timeline import Timeline
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import merge_heaps
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData
from recns.training.fit import join_item_table

CONTEXT = TrainingContext(Settings())


def create_training_data(rows, table=None, kind="clock"):
    """Build from (user, item, clicked, day) rows. The horizon is 1 day, and now is the last day."""
    events = log_of(*[(*row[:3], START_TIMESTAMP + row[3] * DAY) for row in rows])
    events, items = join_item_table(sort_by_user(events), table or ItemTable.empty())
    timeline = Timeline(kind, float(events.timestamps.max()), DAY, START_TIMESTAMP)
    return TrainingData.from_events(events, timeline, items)


def create_random_data(seed=0, user_count=20, item_count=14):
    """Return training data with distinct timestamps and at most one event for each pair.

    Also return users x items matrices of the positives, the impressions and their ages in days.
    """
    rng, shape = np.random.default_rng(seed), (user_count, item_count)
    outcomes = rng.choice([1, 0, -1], shape, p=[0.3, 0.2, 0.5])  # -1 is no event
    outcomes[rng.integers(user_count, size=item_count), np.arange(item_count)] = 1
    outcomes[np.arange(user_count), rng.integers(item_count, size=user_count)] = 1
    days = rng.permutation(outcomes.size).reshape(shape) / 64
    rows = [(*pair, outcomes[*pair], days[*pair]) for pair in np.argwhere(outcomes >= 0)]
    data = create_training_data(rows)
    indices = np.ix_(data.events.user_ids.raw.astype(int), data.events.item_ids.raw.astype(int))
    ages = days[outcomes >= 0].max() - days
    return data, outcomes[indices] == 1, outcomes[indices] == 0, ages[indices]


def compute_recency_ranks(mask, ages):
    """Return, for each user and item, how many of the user's items in `mask` are more recent."""
    return (mask[:, None] & (ages[:, None] < ages[:, :, None])).sum(axis=2)


def compute_features(retriever, histories, items):
    query = Query(histories, baskets=histories.positives.truncate(3).items)
    return retriever.compute_features(query, retriever.encode(query), items)


def compute_user_features(retriever, data, user_id, item_ids):
    histories = data.histories.take(data.events.user_ids.get_indices([user_id]))
    items = RaggedArray.from_lists([data.events.item_ids.get_indices(list(item_ids))])
    return compute_features(retriever, histories, items)


def compute_feature_matrices(retriever, histories):
    """Return each feature as a users x items matrix."""
    items = RaggedArray.from_lists([np.arange(histories.item_count)] * len(histories))
    features = compute_features(retriever, histories, items)
    return {name: values.reshape(len(histories), -1) for name, values in features.items()}


def assert_features_close(actual, expected):
    assert set(actual) >= set(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-4, atol=1e-5, err_msg=name)


def retrieve_candidate_sets(retriever, histories, exclude="nothing", k=0):
    """Return each user's set of candidate indices."""
    query = Query(histories, np.ones(histories.item_count, bool), exclude, k)
    heaps = retriever.retrieve_candidates(query, retriever.encode(query))
    items = merge_heaps(heaps, histories.item_count)
    return [set(row.tolist()) for row in np.split(items.values, items.offsets[1:-1])]


def select_top_sets(scores, count, threshold=0):
    """Return, for each row, the columns of the `count` highest scores above `threshold`."""
    orders = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return [
        set(order[row[order] > threshold].tolist())
        for row, order in zip(scores, orders, strict=True)
    ]
