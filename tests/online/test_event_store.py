import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from servers import (
    count_served_events,
    get_recommendations,
    get_recommended_ids,
    make_events,
    post_events,
    save_small_model,
    serve_in_process,
)

import recns
from recns.online import database, event_store

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize("wall_clock_time", [1.75e9, 2e9])  # before and after it was written
def test_a_store_of_format_1_opens_with_all_records(tmp_path, monkeypatch, wall_clock_time):
    monkeypatch.setattr(time, "time", lambda: wall_clock_time)
    shutil.copy(FORMATS_DIRECTORY / "2-timed.model", tmp_path / "m")
    shutil.copy(FORMATS_DIRECTORY / "2-timed.store", tmp_path / "m.events")
    expected_lists = json.loads((FORMATS_DIRECTORY / "2-timed.store.json").read_text())
    with serve_in_process(tmp_path / "m") as client:
        for user_id, expected in expected_lists.items():
            actual = get_recommendations(client, user_id, k=8, variety=0)
            assert [row["item_id"] for row in actual] == [row["item_id"] for row in expected]
            expected_scores = pytest.approx([row["score"] for row in expected], abs=0.01)
            assert [row["score"] for row in actual] == expected_scores

        def get_latest_events(user_id, k):
            rows = client.get(f"/users/{user_id}", params={"k": k}).json()
            return [(row["item_id"], row["outcome"]) for row in rows]

        assert len(get_latest_events("new-user", 9)) == 3
        assert get_latest_events("shopper-1", 2) == [
            ("basic-hiking-map", "skipped"),
            ("basic-coffee-mug", "taken"),
        ]
        assert get_latest_events("shopper-3", 1) == [("eco-baking-sieve", "disliked")]
        assert client.get("/users/shopper-2").status_code == 404
        assert get_recommended_ids(client, "x", allow=["eco-yoga-mat", "added"]) == ["added"]
        added_item = client.get("/items?item_id=added").json()[0]
        assert (added_item["title"], added_item["price"]) == ("Added eco kettle", 12.5)


def test_recommendations_are_served_while_sqlite_is_locked_or_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.05)
    store_path = tmp_path / "m.events"
    with serve_in_process(save_small_model(tmp_path / "m")) as client:
        assert store_path.stat().st_mode & 0o077 == 0
        with closing(sqlite3.connect(store_path)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            assert client.post("/events", json=make_events(50, 51)).status_code == 503
            assert get_recommended_ids(client, "unknown-user")
        post_events(client, *make_events(50, 51))
        assert count_served_events(client) == 51
        store_path.unlink()
        assert client.post("/events", json=make_events(51, 52)).status_code == 503
        assert count_served_events(client) == 51


@pytest.mark.parametrize(
    "url", ["mysql://shop@127.0.0.1/db", "postgresql://a:b@127.0.0.1:port/d", "sqlite://"]
)
def test_an_invalid_url_is_rejected(url):
    with pytest.raises(recns.RecnsError, match="Give the event store as"):
        event_store.EventStore(url)
