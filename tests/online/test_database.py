"""An acknowledged write is kept, and a refused one is not."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from servers import (
    count_served_events,
    create_database,
    make_events,
    post_events,
    save_small_model,
    serve_in_process,
    serve_in_subprocess,
    wait_until,
)

from recns.online import database
from recns.online.event_store import EventStore


def test_a_store_of_format_1_is_migrated_and_loses_only_purged_keys(tmp_path):
    def read_records():
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute("SELECT * FROM recns_journal").fetchall()

    path = shutil.copy(Path(__file__).parents[1] / "formats/2-timed.store", tmp_path)
    before = read_records()
    with closing(EventStore(path)) as store:
        store.set_metadata("name", [1])
        assert store.get_metadata("name") == [1]
    assert read_records() == [(*r[:3], None, r[4]) if r[0] == 7 else r for r in before] != before


def test_a_stopped_store_is_one_file(tmp_path):
    with serve_in_subprocess(save_small_model(tmp_path / "m")) as client:
        post_events(client, *make_events(50, 60))
        client.process.terminate()
        client.process.wait(60)
    assert [path.name for path in tmp_path.glob("m.*")] == ["m.events"]
    with closing(EventStore(tmp_path / "m.events")) as store:
        assert store.get_head()[1] == 10


def test_writes_are_refused_once_the_file_is_replaced(client, tmp_path):
    with closing(EventStore(tmp_path / "other")) as other:
        other.append("items", [{"item_id": "i1"}])
    post_events(client, *make_events(50, 51))
    (tmp_path / "other").replace(tmp_path / "m.events")
    assert client.post("/events", json=make_events(51, 52)).status_code == 503
    health = client.get("/health").json()
    assert (health["status"], health["store"]) == ("degraded", "down")
    assert not (tmp_path / "m.events-wal").stat().st_size


def test_a_swap_waits_for_the_store(client, monkeypatch):
    def refuse_connection():
        raise database.EventStoreUnavailableError("down")

    post_events(client, *make_events(50, 53))
    assert count_served_events(client) == 53
    save_small_model(client.model_path, make_events(0, 49))
    with monkeypatch.context() as patch:
        patch.setattr(client.reloader.event_store, "connect", refuse_connection)
        assert count_served_events(client) == 53
    assert count_served_events(client) == 52


def test_a_blocked_postgresql_write_is_not_stored_and_shows_in_health(
    postgresql_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 1)
    url = create_database(postgresql_url, "blocked")
    with serve_in_process(save_small_model(tmp_path / "m"), store_url=url) as client:
        with psycopg.connect(url) as connection:
            connection.execute("SELECT * FROM recns_head FOR UPDATE")
            assert client.post("/events", json=make_events(50, 51)).status_code == 503
            assert client.get("/health").json()["store"] == "down"
        wait_until(lambda: client.get("/health").json()["status"] == "ok")
        assert count_served_events(client) == 50


def test_concurrent_writes_succeed_under_any_default_isolation_level(postgresql_url):
    setting = "ALTER DATABASE isolated SET default_transaction_isolation = 'repeatable read'"
    with closing(EventStore(create_database(postgresql_url, "isolated", setting))) as store:
        store.get_head()
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(lambda n: store.append("items", [{"item_id": n}]), range(60)))
        assert store.get_head()[1] == 60


@pytest.mark.parametrize("route", ["/events", "/items"])
def test_a_damaged_record_stops_no_start_or_update(client, cli, route):
    client.request("POST" if route == "/events" else "PUT", route, json=[{"item_id": "i1"}])
    with closing(sqlite3.connect(client.reloader.event_store.file)) as connection, connection:
        connection.execute("UPDATE recns_journal SET body = '[['")
    assert "damaged record 1" in cli("update", client.model_path).err
    assert count_served_events(client) == 50
