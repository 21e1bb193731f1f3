import numpy as np
import pytest
from helpers import assert_frequencies, create_random_interactions, find_region_items, log_of_matrix
from hypothesis import given
from hypothesis import strategies as st

import recns
from recns.kernels.ragged import build_bipartite_lists
from recns.nn.graph import regions
from recns.nn.graph.random_walks import compute_visit_weights
from recns.nn.graph.regions import (
    REGIONS,
    NegativePools,
    count_region_items,
    fill_pools,
    get_hop_range,
)
from recns.nn.ops.adjacency import ClickAdjacency


def create_pools(interactions, region, hops, capacity, seed=0):
    pools = NegativePools.allocate(np.full(interactions.n_users, capacity))
    fill_pools(
        pools,
        build_bipartite_lists(interactions.clicks),
        get_hop_range(region, hops),
        np.random.default_rng(seed),
    )
    return pools


def get_pool(pools, user):
    return pools.items[pools.offsets[user] :][: pools.lengths[user]]


@given(
    st.integers(0, 999), st.sampled_from(REGIONS), st.sampled_from([3, 5, 7]), st.integers(1, 150)
)
def test_regions_match_breadth_first_search(seed, region, hops, items):
    interactions = create_random_interactions(seed, users=70, items=items, density=0.015)
    pools = create_pools(interactions, region, hops, capacity=items)
    sizes = count_region_items(
        build_bipartite_lists(interactions.clicks), get_hop_range(region, hops), np.arange(70)
    )
    for user in range(0, 70, 3):
        expected = find_region_items(interactions, user, region, hops)
        assert sorted(get_pool(pools, user)) == sorted(expected)
        assert sizes[user] == len(expected)


@pytest.mark.parametrize(
    ("region", "hops"), [("intermediate", 3), ("intermediate", 5), ("adjacent", 5), ("distant", 3)]
)
def test_pools_from_shards_are_uniform_and_only_empty_if_the_region_is(monkeypatch, region, hops):
    monkeypatch.setattr(regions, "MIN_SHARD_SIZE", 1)  # 900 items then make three shards
    monkeypatch.setattr(regions, "LOCALITY_BLOCK_SIZE", 150)  # and 200 users two blocks
    interactions = create_random_interactions(1, users=200, items=900, density=0.003)
    expected = {
        user: find_region_items(interactions, user, region, hops) for user in range(0, 200, 10)
    }
    by_size = sorted(filter(expected.get, expected), key=lambda user: len(expected[user]))
    samples = {user: [] for user in (by_size[0], by_size[len(by_size) // 2], by_size[-1])}
    for seed in range(500):
        pools = create_pools(interactions, region, hops, capacity=12, seed=seed)
        for user, items in expected.items():
            assert set(get_pool(pools, user)) <= items
            assert len(set(get_pool(pools, user))) == min(12, len(items))
        for user in samples:
            samples[user] += list(get_pool(pools, user))
    for user, items in samples.items():
        assert_frequencies(items, np.isin(np.arange(900), list(expected[user])))


def test_bounded_region_keeps_the_highest_path_scores():
    interactions = create_random_interactions(2, users=40, items=60, density=0.25)
    clicks = interactions.clicks.toarray()
    normalised = clicks / np.sqrt(clicks.sum(1, keepdims=True) * clicks.sum(0))
    paths = np.where(clicks, 0, normalised @ normalised.T @ normalised)
    pools = create_pools(interactions, "intermediate", 3, capacity=60)
    assert pools.lengths.min() > 30
    regions.bound_pools(pools, interactions.clicks, 0.1, np.random.default_rng(0))
    for user in range(40):
        assert set(get_pool(pools, user)) == set(np.argsort(-paths[user])[:6])


def test_walk_visits_match_the_transition_matrix():
    interactions = create_random_interactions(4, users=6, items=8, density=0.3)
    graph = ClickAdjacency(interactions.clicks, power=1)
    step = graph.matrix.toarray()
    visits = (step + step @ step + step @ step @ step) * (1 - np.eye(14))
    actual = compute_visit_weights(
        graph.edges, walk_count=20_000, walk_length=3, k=14, key=1
    ).toarray()
    np.testing.assert_allclose(actual, visits / visits.sum(1, keepdims=True), atol=0.01)
    assert (np.diff(compute_visit_weights(graph.edges, 100, 3, k=2, key=1).indptr) == 2).all()


def test_inspect_counts_a_chain():
    # u0 - a - u1 - b - u2 - c, and u3 has only an impression of d
    outcomes = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, -1]])
    statistics = recns.inspect(log_of_matrix(outcomes))
    assert [
        statistics[name] for name in ("users", "items", "clicks", "exposures", "catalogue")
    ] == [
        4,
        4,
        5,
        1,
        3,
    ]
    assert statistics["regions"]["intermediate"]["median"] == pytest.approx(1 / 3)
    assert statistics["regions"]["distant"]["max"] == pytest.approx(1 / 3)
    assert statistics["clicks_per_user"]["max"] == 2
