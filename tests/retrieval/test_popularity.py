"""Decayed counts against their dense formulas, and live updates against a recount."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import DAY, START_TIMESTAMP
from retriever_helpers import (
    CONTEXT,
    assert_features_close,
    compute_feature_matrices,
    compute_user_features,
    create_random_data,
    create_training_data,
    retrieve_candidate_sets,
    select_top_sets,
)

import recns
from recns.data.events import DISLIKE
from recns.retrieval import popularity
from recns.retrieval.item_statistics import HALF_LIVES, ROW
from recns.retrieval.popularity import RANKED_ROWS, PopularityRetriever
from recns.retrieval.training_data import TrainingData

DATA, POSITIVES, IMPRESSIONS, AGES = create_random_data()
EVENT_COUNT_ROWS = [row for name, row in ROW.items() if name.startswith(("pos", "impr"))]
HEAD_LENGTH = 5


def count_decayed(mask, half_life):
    return (mask * 0.5 ** (AGES / half_life)).sum(axis=0)


def fit_subset(data, mask, timeline):
    subset = TrainingData.from_events(data.events.select(mask), timeline, data.items)
    return PopularityRetriever.fit(subset, CONTEXT)


def test_features_match_the_dense_formulas():
    counts = {name: count_decayed(POSITIVES, half_life) for name, half_life in HALF_LIVES.items()}
    expected = {f"positives[{name}]": np.log(values + 0.1) for name, values in counts.items()}
    for name in ("1/7", "1/2"):
        expected[f"fraction[{name}]"] = np.log(counts[name] / counts[name].sum() + 1e-5)
    for name in ("1/7", "2", "inf"):
        expected[f"impressions[{name}]"] = np.log1p(count_decayed(IMPRESSIONS, HALF_LIVES[name]))
    positive_ages, exposed = np.where(POSITIVES, AGES, np.nan), POSITIVES | IMPRESSIONS
    expected["first_age"] = np.log(np.sort(POSITIVES * AGES, axis=0)[-2] + 0.03)  # second visitor
    expected["last_age"] = np.log(np.nanmin(positive_ages, axis=0) + 0.03)
    prior_clicks = 10 * POSITIVES.sum() / exposed.sum()
    user_rates = (POSITIVES.sum(axis=1) + prior_clicks) / (exposed.sum(axis=1) + 10)
    expected["click_rate"] = np.log((counts["inf"] + 5) / (user_rates @ exposed + 5))
    for name in ("positives[inf]", "positives[2]", "first_age"):
        means = POSITIVES @ expected[name] / POSITIVES.sum(axis=1)
        expected[f"gap[{name}]"] = expected[name] - means[:, None]
    assert_features_close(
        compute_feature_matrices(PopularityRetriever.fit(DATA, CONTEXT), DATA.histories),
        {name: np.broadcast_to(values, POSITIVES.shape) for name, values in expected.items()},
    )


def test_decayed_user_count_takes_each_users_latest_positive():
    data = create_training_data([("u", "a", 1, 0), ("u", "a", 1, 4), ("v", "a", 1, 6)])
    features = compute_user_features(PopularityRetriever.fit(data, CONTEXT), data, "u", "a")
    assert_features_close(features, {"users[2]": np.log(0.5 + 1 + 0.1)})


def test_rating_and_dislike_features_are_smoothed():
    data = create_training_data([("u", "a", 1, 0), ("v", "a", 1, 1), ("w", "b", 1, 2)])
    outcomes, ratings = np.array([1, DISLIKE, 1], np.int8), np.array([5, 1, 4.5], np.float32)
    events = replace(data.events, outcomes=outcomes, ratings=ratings)
    data = TrainingData.from_events(events, data.histories.timeline, data.items)
    features = compute_user_features(PopularityRetriever.fit(data, CONTEXT), data, "u", "ab")
    # The mean rating is 3.5, and each item gets 5 prior events.
    assert_features_close(features, {"rating": [-1 / 7, 1 / 6], "dislike_rate": [1 / 7, 0]})


@pytest.mark.usefixtures("small_candidate_depth")
def test_candidates_are_the_head_of_each_ranking():
    heads = (
        select_top_sets(count_decayed(POSITIVES, half_life)[None], count)[0]
        for half_life, count in ((1 / 2, 6), (1 / 30, 2), (8, 3), (np.inf, 2))
    )
    actual = retrieve_candidate_sets(PopularityRetriever.fit(DATA, CONTEXT), DATA.histories)
    assert actual == [set().union(*heads)] * len(actual)


@pytest.mark.parametrize("day", [1, 2.5, 4])
def test_observe_at_a_later_time_equals_a_refit(day):
    timeline, cutoff = DATA.histories.timeline, START_TIMESTAMP + day * DAY
    is_early = DATA.events.timestamps <= cutoff
    trained = fit_subset(DATA, is_early, timeline._replace(now=cutoff))
    actual = trained.observe(DATA.events.select(~is_early), timeline)
    expected = PopularityRetriever.fit(DATA, CONTEXT)
    np.testing.assert_allclose(
        *(each.statistics[EVENT_COUNT_ROWS] for each in (actual, expected)), atol=1e-5
    )
    np.testing.assert_allclose(actual.ages[1], expected.ages[1], atol=1e-5)
    has_age = trained.user_counts > 1
    np.testing.assert_allclose(actual.ages[0, has_age], expected.ages[0, has_age], atol=1e-5)


@pytest.fixture(params=range(3))
def live_scenario(request, monkeypatch):
    """A trained retriever of 60 items, 48 live events of one new user each, and the timeline."""
    monkeypatch.setattr(popularity, "EXACT_RANKS", HEAD_LENGTH)
    rng = np.random.default_rng(request.param)
    items = [*range(60), *rng.integers(60, size=100)]
    rows = [(user, item, 1, rng.integers(9)) for user, item in enumerate(items)]
    live_items = rng.choice(rng.permutation(60)[:9], 48)
    rows += [(user, item, int(user % 6 > 0), 9) for user, item in enumerate(live_items, len(rows))]
    data = create_training_data(rows)
    timeline = data.histories.timeline
    is_live = data.events.timestamps == timeline.now
    return fit_subset(data, ~is_live, timeline), data.events.select(is_live), data


def test_observe_in_place_equals_a_recount(live_scenario):
    trained, events, data = live_scenario
    timeline = data.histories.timeline
    live = trained.observe(events.select(slice(0)), timeline)
    for end in range(4, len(events) + 1, 4):
        assert live.observe(events.select(slice(end - 4, end)), timeline) is live
        expected = trained.observe(events.select(slice(end)), timeline)
        np.testing.assert_allclose(live.statistics, expected.statistics, rtol=1e-5)
        np.testing.assert_array_equal(live.ages, expected.ages)
        for ranking, row in zip(live.rankings, RANKED_ROWS, strict=True):
            counts = expected.statistics[row]
            assert sorted(ranking) == list(range(60))
            expected_head = np.sort(counts)[::-1][:HEAD_LENGTH]
            np.testing.assert_allclose(counts[ranking[:HEAD_LENGTH]], expected_head, rtol=1e-5)
    added_counts = np.bincount(events.items[events.clicked], minlength=60)
    np.testing.assert_array_equal(live.counts, trained.counts + added_counts)
    assert set(live.rankings[-1][:HEAD_LENGTH]) != set(trained.rankings[-1][:HEAD_LENGTH])
    features = [compute_feature_matrices(each, data.histories) for each in (live, expected)]
    names = "positives[inf]", "positives[1/2]", "last_age"
    assert_features_close(features[0], {name: features[1][name] for name in names})


def test_observe_never_writes_to_the_trained_retriever(live_scenario):
    trained, events, data = live_scenario

    def copy_state():
        features = compute_feature_matrices(trained, data.histories)
        return deepcopy([trained.to_arrays(), trained.rankings, features])

    expected, live = copy_state(), trained
    for start in range(0, len(events), 4):
        live = live.observe(events.select(slice(start, start + 4)), data.histories.timeline)
    assert live.counts.sum() > trained.counts.sum()
    np.testing.assert_equal(copy_state(), expected)


def test_observe_recounts_after_a_flush_a_delay_or_many_events():
    timeline, event = DATA.histories.timeline, DATA.events.select(slice(1))
    no_events = DATA.events.select(slice(0))
    for events, delay in ((no_events, 0), (event, DAY / 100), (DATA.events, 0)):
        live = PopularityRetriever.fit(DATA, CONTEXT).observe(no_events, timeline)
        assert live.observe(no_events, timeline) is live
        assert live.observe(event, timeline._replace(now=timeline.now + DAY / 10_000)) is live
        assert live.observe(events, timeline._replace(now=timeline.now + delay)) is not live


def test_anonymous_events_count_for_popularity_and_create_no_user():
    columns = {"user_id": [1, 2, None, None, None], "item_id": [*"abccc"]}
    model = recns.fit(pd.DataFrame(columns | {"timestamp": START_TIMESTAMP}), epochs=1)
    assert model.user_ids.tolist() == [1, 2]
    assert model.recommend(3, k=1)["item_id"].tolist() == ["c"]
