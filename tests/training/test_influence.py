"""No visitor or row has unbounded influence on other users' lists."""

import pandas as pd
import pytest

import recns

SETTINGS = {"search": [], "l2": 0.01, "epochs": 2, "valid": None}


@pytest.fixture(scope="module")
def log(timed_split):
    return timed_split[0].to_frame().query("clicked == 1")[["user_id", "item_id", "timestamp"]]


@pytest.fixture(scope="module")
def clean_model(log):
    return recns.fit(log, **SETTINGS)


def get_listed_fraction(model, item_id):
    user_ids = [f"shopper-{index}" for index in range(400)]
    return (model.recommend(user_ids)["item_id"] == item_id).sum() / len(user_ids)


def test_bursts_in_the_log_put_no_item_into_other_lists(log, clean_model):
    rare_ids = clean_model.recommend("unknown user", k=1000)["item_id"].tolist()[-2:]
    timestamps = log["timestamp"].nlargest(40).sample(10_000, replace=True, random_state=0)
    visitors = [("robot", rare_ids[0]), (None, rare_ids[1]), ("robot", "x"), (None, "y")]
    bursts = [timestamps.to_frame().assign(user_id=user, item_id=item) for user, item in visitors]
    model = recns.fit(pd.concat([log, *bursts]), **SETTINGS)
    assert max(get_listed_fraction(model, item_id) for _, item_id in visitors) <= 0.01


def test_a_zero_timestamp_does_not_remove_a_popular_item(log, clean_model):
    top_id = clean_model.recommend("unknown user")["item_id"][0]
    row = log[:1].assign(user_id="robot", item_id=top_id, timestamp=0)
    model = recns.fit(pd.concat([log, row]), **SETTINGS)
    assert model.recommend("unknown user")["item_id"][0] == top_id
    assert model.state.timeline == clean_model.state.timeline
    assert model.state.pipeline.popularity.ages[0].max() < 10  # the log spans 9 horizons
