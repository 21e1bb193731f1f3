import json
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from servers import get_recommendations, get_recommended_ids, post_events, serve_in_process

import recns
from recns.online import updater
from recns.online.event_store import EventStoreRecord


def to_posted_events(events):
    frame = events.to_frame().sort_values("timestamp", kind="stable")
    frame["event"] = np.where(frame.pop("clicked"), "click", "impression")
    return json.loads(frame.to_json(orient="records", double_precision=15))


def get_scores(client, user_id, **fields):
    rows = get_recommendations(client, user_id, variety=0, **fields)
    return {row["item_id"]: row["score"] for row in rows}


def test_online_popularity_equals_that_of_an_updated_model(timed_split, tmp_path):
    model = recns.fit(timed_split[0], valid=None, search=[], epochs=1, rule="trending")
    model.save(tmp_path / "m")
    with serve_in_process(tmp_path / "m") as client:
        initial = get_scores(client, "unknown-user")
        post_events(client, *to_posted_events(timed_split[1])[:1500])
        actual = get_scores(client, "unknown-user")
    expected = model.update(events=tmp_path / "m.events").recommend("unknown-user", variety=0)
    expected = dict(zip(expected["item_id"], expected["score"], strict=True))
    assert actual == pytest.approx(expected, abs=0.02)
    assert initial != pytest.approx(expected, abs=0.02)


def test_posted_events_give_the_scores_of_the_same_history(shop_client):
    history = ["eco-coffee-press", "pro-hiking-map"]
    for item_id in history:
        post_events(shop_client, {"user_id": "new-user", "item_id": item_id})
    expected = pytest.approx(get_scores(shop_client, None, history=history), abs=0.02)
    assert get_scores(shop_client, "new-user") == expected
    assert get_scores(shop_client, "unknown-user") != expected


def test_incremental_counts_approximate_those_after_a_restart(shop_client, timed_split):
    """Equal timestamps make the counts change in place, with the normalizing totals left stale."""

    def get_all_scores(client):
        return pd.Series(get_scores(client, "unknown-user", k=1000))

    timestamp = float(timed_split[0].timestamps.max())
    events = [event | {"timestamp": timestamp} for event in to_posted_events(timed_split[1])[:120]]
    initial = get_all_scores(shop_client)
    for start in range(0, len(events), 30):
        post_events(shop_client, *events[start : start + 30])
    with serve_in_process(shop_client.model_path) as restarted_client:
        expected = get_all_scores(restarted_client)
    assert (get_all_scores(shop_client) - expected).std() < (initial - expected).std() / 10


def test_a_burst_from_one_user_or_from_guests_changes_no_other_list(shop_client):
    unpopular_id = get_recommended_ids(shop_client, "unknown-user", k=1000)[-20]
    for visitor in ({}, {"user_id": "robot"}, {"session_id": "robot"}):
        for item_id in (unpopular_id, "new-item"):
            post_events(shop_client, *[visitor | {"item_id": item_id}] * 300)
    for user_id in ("unknown-user", "shopper-1", "shopper-2"):
        assert not {unpopular_id, "new-item"} & set(get_recommended_ids(shop_client, user_id))


def test_many_users_raise_popularity_even_of_an_unknown_item(shop_client):
    unpopular_id = get_recommended_ids(shop_client, "unknown-user", k=1000)[-20]
    for item_id in (unpopular_id, "new-item"):
        post_events(shop_client, *({"user_id": f"u{n}", "item_id": item_id} for n in range(200)))
        assert item_id in get_recommended_ids(shop_client, "unknown-user")
    assert shop_client.post("/similar", json={"item_id": "new-item"}).status_code == 200


@pytest.mark.parametrize("is_large_catalogue", [False, True])
def test_item_changes_apply_at_once_and_survive_an_update(
    shop_client, cli, monkeypatch, is_large_catalogue
):
    client = shop_client
    if is_large_catalogue:
        monkeypatch.setattr(updater, "MAX_ITEMS_TO_REFIT", 0)
        monkeypatch.setattr(updater, "MAX_ITEMS_TO_GROW", 0)
        client.reloader._cooldown_until = 0
    top_id = get_recommended_ids(client, "shopper-1")[0]
    original = client.get("/items", params={"item_id": "eco-coffee-press"}).json()[0]
    rows = [{"item_id": top_id, "available": False}, original | {"item_id": "copy"}]
    invalid_row = {"item_id": top_id, "price": "low"}
    assert client.put("/items", json=[*rows, invalid_row]).status_code == 400
    assert get_recommended_ids(client, "shopper-1")[0] == top_id
    client.put("/items", json=rows).raise_for_status()
    assert top_id not in get_recommended_ids(client, "shopper-1")
    assert client.reloader.reload() == is_large_catalogue
    for is_updated in (False, True):
        if is_updated:
            cli("update", client.model_path)
            assert client.reloader.reload()
        assert top_id not in get_recommended_ids(client, "shopper-1")
        similar = client.post("/similar", json={"item_id": "copy", "k": 3}).json()
        assert original["item_id"] in [row["item_id"] for row in similar]


def test_memory_is_bounded_under_a_stream_of_new_users_and_items(timed_model, monkeypatch):
    monkeypatch.setattr(updater, "MAX_NEW_ITEMS", 100)
    online_updater, traced_bytes = updater.OnlineUpdater(timed_model.state), []
    tracemalloc.start()
    for position in range(1000, 16_000, 1000):
        rows = [(f"u{n}", f"i{n}", 1, None, None, None) for n in range(position - 1000, position)]
        record = EventStoreRecord(position, "events", time.time(), rows)
        online_updater.apply(updater.Page("store", [record], position, position))
        traced_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert traced_bytes[-1] - traced_bytes[4] < 100_000
