"""What every retriever must do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import DAY
from retriever_helpers import CONTEXT, compute_feature_matrices, compute_features

from recns.data.ids import Vocabulary
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import merge_heaps
from recns.retrieval.base import Attribution
from recns.retrieval.basket import BasketRetriever
from recns.retrieval.query import Query
from recns.retrieval.registry import RETRIEVERS
from recns.retrieval.training_data import TrainingData


@pytest.fixture(scope="module")
def histories(timed_model):
    """Four users with events, and a cold-start user in row 1."""
    return timed_model.state.histories.take(np.array([3, -1, 40, 41, 200], np.int32))


@pytest.fixture(scope="module")
def extended_state(timed_model):
    return timed_model.with_items([{"item_id": f"new {index}"} for index in range(70)]).state


def create_order_data(state):
    events = state.events
    keys = zip(events.users, events.timestamps // DAY, strict=True)
    orders, order_ids = pd.factorize(np.array([f"{user}-{day}" for user, day in keys], object))
    events = replace(
        events, orders=orders.astype("i"), order_ids=Vocabulary.from_strings(order_ids)
    )
    return TrainingData.from_events(events, state.timeline, state.items)


@pytest.fixture(scope="module", params=[name for name in RETRIEVERS if name != "legacy"])
def retriever(request, timed_model):
    if request.param == "basket":  # each user's positives of one day count as an order
        return BasketRetriever.fit(create_order_data(timed_model.state), CONTEXT)
    states = timed_model.state, timed_model.state.vectors_only()
    return (states[0].pipeline.retrievers | states[1].pipeline.retrievers)[request.param]


@pytest.mark.parametrize("exclude", ["nothing", "clicked", "shown"])
def test_candidates_pass_the_filters(retriever, histories, exclude):
    allowed = np.random.default_rng(0).random(histories.item_count) < 0.7
    query = Query(histories, allowed, exclude, 20, baskets=histories.positives.truncate(1).items)
    heaps = retriever.retrieve_candidates(query, retriever.encode(query))
    items, excluded = merge_heaps(heaps, len(allowed)), query.excluded_items
    assert exclude == "shown" or items.lengths[[0, 2, 3, 4]].min() > 0
    assert allowed[items.values].all()
    pairs = [set(zip(each.row_indices, each.values, strict=True)) for each in (items, excluded)]
    assert not pairs[0] & pairs[1]


def test_features_do_not_depend_on_the_batch(retriever, histories):
    batched = compute_feature_matrices(retriever, histories)
    assert all(np.isfinite(values).all() for values in batched.values())
    assert all(map(retriever.get_feature_group, batched))
    items = RaggedArray.from_lists([np.arange(histories.item_count)[::-7]])
    for row in range(len(histories)):
        single = compute_features(retriever, histories.take(np.array([row])), items)
        for name, values in batched.items():
            np.testing.assert_array_equal(single.get(name, 0), values[row, ::-7])


def test_explanations_sum_to_the_contributions(retriever, histories):
    rng, items = np.random.default_rng(0), RaggedArray.from_singletons(np.arange(5))
    names = compute_features(retriever, histories, items)
    for row, item in ((0, histories.positives.items.values[0]), (0, 7), (1, 7)):
        query = Query(histories.take(np.array([row])))
        contributions = dict(zip(names, rng.normal(0.3, 1, len(names)), strict=True))
        attribution = Attribution(retriever, item, contributions)
        parts = retriever.explain(query, retriever.encode(query), attribution)
        expected = pytest.approx(sum(contributions.values()), abs=1e-4)
        assert sum(part.contribution for part in parts) == expected


def test_retriever_round_trips_through_arrays(retriever, histories, timed_model):
    restored = retriever.from_arrays(retriever.to_arrays(), retriever.parameters)
    assert restored.is_valid(len(timed_model.user_ids), histories.item_count)
    items = RaggedArray.from_singletons(np.arange(5))
    actual, expected = (compute_features(each, histories, items) for each in (restored, retriever))
    np.testing.assert_equal(actual, expected)


def test_retriever_accepts_items_added_after_training(retriever, extended_state):
    last_item = len(extended_state.items) - 1
    history = extended_state.histories.take(np.array([3], np.int32))
    history = history.append_items(np.array([last_item]))
    query = Query(history, np.ones(last_item + 1, bool), k=10)
    retriever.retrieve_candidates(query, retriever.encode(query))
    items = RaggedArray.from_lists([np.array([last_item - 1, last_item])])
    features = compute_features(retriever, history, items)
    assert all(np.isfinite(values).all() for values in features.values())
