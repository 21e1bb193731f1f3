"""The limits that bound the cost of a large log, lowered so that a small log reaches them."""

import numpy as np
import pytest
from helpers import communities, log_of_matrix
from hypothesis import given
from hypothesis import strategies as st

import recns
from recns.config import samplers
from recns.data.events import Events
from recns.data.histories import sort_by_user
from recns.data.ids import Vocabulary
from recns.data.interactions import InteractionMatrix
from recns.data.sampling import sample_dense_subgraph
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, sort_heaps
from recns.kernels.vector_index import TILE_SIZE, VectorIndex
from recns.nn.samplers import recns as recns_sampler
from recns.training import hyperparameter_search


@pytest.mark.parametrize("seed", range(3))
def test_sample_has_complete_histories_of_connected_users(seed):
    sample = sample_dense_subgraph(communities(), 1310, seed)
    assert len(sample) == 100 * 25
    assert np.sort(np.bincount(sample.user_ids.raw // 50))[-2:].sum() >= 75


def test_sample_excludes_a_crawler():
    outcomes = (np.random.default_rng(0).random((300, 2000)) < 0.002).astype(int)
    outcomes[5] = 1
    sample = sample_dense_subgraph(log_of_matrix(outcomes), 1000, 0)
    assert 5 not in sample.user_ids.raw
    assert 900 < len(sample) <= 1000


def test_only_the_search_uses_the_sample(shop, monkeypatch):
    sizes, from_events = [], hyperparameter_search.Validator.from_events
    monkeypatch.setattr(hyperparameter_search, "MAX_SEARCH_POSITIVES", 2000)
    monkeypatch.setattr(
        hyperparameter_search.Validator,
        "from_events",
        lambda events, *rest: sizes.append(events.clicked.sum()) or from_events(events, *rest),
    )
    model = recns.fit(shop[0], epochs=2, second_stage=False)
    assert 1900 < sizes[0] <= 2000 < shop[0].clicked.sum()
    assert len(model.state.events) == len(shop[0])


def test_many_users_get_smaller_pools(monkeypatch):
    monkeypatch.setattr(recns_sampler, "MAX_TOTAL_POOL_SIZE", 200 * 30)
    monkeypatch.setattr(recns_sampler, "MIN_POOL_SIZE", 10)
    sampler = recns_sampler.RecNS(samplers.RecNS())
    sampler.prepare(InteractionMatrix.from_events(communities()))
    assert len(sampler.pools["intermediate"].items) == 200 * 30


@pytest.mark.parametrize("size", [TILE_SIZE, 2 * TILE_SIZE + 70])
def test_search_is_exact_across_tiles(size):
    rng = np.random.default_rng(0)
    queries, table = (rng.integers(-9, 10, (rows, 5)).astype("f") for rows in (7, size))
    is_excluded = rng.random((7, size)) < 0.5
    top_k = TopKFilter(
        np.ones(size, bool), RaggedArray.from_lists(list(map(np.flatnonzero, is_excluded))), 30
    )
    scores = np.where(is_excluded, -np.inf, queries @ table.T)
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :30]
    np.testing.assert_array_equal(
        sort_heaps(VectorIndex(table).search(queries, top_k))[0], expected
    )


@given(st.integers(0, 99))
def test_events_are_sorted_by_user_across_batches(seed):
    rng, ids = np.random.default_rng(seed), Vocabulary.from_strings(map(str, range(2500)))
    users, items, outcomes, timestamps = rng.integers((-1, 0, 0, 0), (2500, 3, 2, 3), (9000, 4)).T
    columns = (
        users.astype("i4"),
        items.astype("i4"),
        outcomes.astype("i1"),
        timestamps.astype(float),
    )
    rows = sort_by_user(Events(ids, ids, *columns))
    expected = sorted(zip(users, timestamps, items, outcomes, strict=True))
    assert (
        list(zip(rows.users, rows.timestamps, rows.items, rows.outcomes, strict=True)) == expected
    )
    assert sort_by_user(rows).users is rows.users
