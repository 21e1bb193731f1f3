import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK
from servers import (
    QUICK_FLAGS,
    count_trained_events,
    make_events,
    post_events,
    read_in_subprocess,
    save_small_model,
    serve_in_process,
    write_csv,
)

import recns
from recns.config.splits import DAY, HOUR
from recns.online import repository
from recns.server import write_routes


@pytest.mark.parametrize("interface", ["http", "command", "python"])
def test_a_deleted_user_is_purged_from_every_file(client, tmp_path, cli, monkeypatch, interface):
    def find_files_containing(user_id):
        paths = tmp_path.glob("m*")
        return {path.name for path in paths if user_id.encode() in read_in_subprocess(path)}

    monkeypatch.setattr(write_routes, "PURGE_TIMEOUT_SECONDS", 0)
    model_path = client.model_path
    offsets = 50 + np.cumsum(np.random.default_rng(0).choice([1, 3, 20, 200], 30))
    for batch_index, (start, stop) in enumerate(pairwise(offsets)):
        post_events(client, *make_events(start, stop))
        if batch_index == 1:
            cli("update", model_path, "--force")
    assert {"m", "m.previous", "m.events-wal"} <= find_files_containing("user-3")
    for user_id in ("user-3", "user-5"):
        if interface == "http":
            assert client.delete(f"/users/{user_id}").status_code == 202
            assert client.get(f"/users/{user_id}").status_code == 404
            client.reloader.purge_deleted_users()
        elif interface == "command":
            cli("forget", model_path, "--user", user_id)
        else:
            recns.load(model_path).forget(user_id).save(model_path)
        assert client.get(f"/users/{user_id}").status_code == 404
        assert not find_files_containing(user_id)
    assert post_events(client, *make_events(3, 4))["accepted"] == 0
    cli("rollback", model_path)
    cli("update", model_path, write_csv(tmp_path / "log.csv", make_events(0, 50)), "--force")
    assert not find_files_containing("user-3")
    assert len(recns.load(model_path).user_ids) == 5
    post_events(client, {"user_id": "user-3", "item_id": "i1"})
    assert len(client.get("/users/user-3").json()) == 1


def test_a_deletion_keeps_the_previous_version_for_rollback(tmp_path):
    model_path = save_small_model(tmp_path / "m", make_events(0, 14))
    save_small_model(model_path)
    assert recns.forget(model_path, ["user-1", "unknown-user"]) == ["unknown-user"]
    recns.rollback(model_path)
    assert len(recns.load(model_path).state.events) == 12


def read_stored_users(client):
    records = client.reloader.event_store.read_records(0, 10**6, "events")
    return [row[0] for record in records for row in record.rows]


@pytest.mark.parametrize("clock_offset", [-DAY, DAY])
def test_a_deletion_applies_by_position_whatever_the_writers_clock(
    client, monkeypatch, clock_offset
):
    def post_with_skewed_clock(item_id):
        with monkeypatch.context() as patch:
            skewed_time = time.time() + clock_offset
            patch.setattr(time, "time", lambda: skewed_time)
            post_events(client, {"user_id": "user-1", "item_id": item_id})

    post_with_skewed_clock("i2")
    recns.forget(client.model_path, "user-1")
    assert read_stored_users(client) == []
    post_with_skewed_clock("i3")
    path = client.model_path
    recns.load(path).update(events=f"{path}.events").save(path)
    assert client.reloader.reload()
    assert [row["item_id"] for row in client.get("/users/user-1").json()] == ["i3"]


@pytest.mark.parametrize("writer", ["python", "command"])
@pytest.mark.parametrize("accident", ["damage", "rename", "kill"])
def test_no_writer_restores_a_user_from_a_log_in_local_time(
    tmp_path, cli, monkeypatch, writer, accident
):
    events = make_events(0, 50, int(time.time()) - 60 * HOUR)
    path = save_small_model(tmp_path / "m", events)
    if accident == "kill":
        with monkeypatch.context() as patch:
            patch.setattr(repository, "save_model", lambda *arguments: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                recns.forget(path, "user-1")
        assert "user-1" not in recns.load(path).user_ids
    else:
        recns.forget(path, "user-1")
        path.write_bytes(b"damaged") if accident == "damage" else path.rename(tmp_path / "moved")
    local_row = {"user_id": "user-1", "item_id": "i1", "timestamp": int(time.time()) + 9 * HOUR}
    if writer == "python":
        recns.fit(pd.DataFrame([*events, local_row]), **QUICK).save(path)
    else:
        log_path = write_csv(tmp_path / "log.csv", [*events, local_row])
        cli("train", log_path, "--out", path, *QUICK_FLAGS)
    cli("update", path, write_csv(tmp_path / "new.csv", [local_row]))
    assert not any(b"user-1" in file.read_bytes() for file in (path, *tmp_path.glob("m.*")))


def test_a_number_is_deleted_with_any_leading_zeros(tmp_path):
    events = [row | {"user_id": f"{n % 7:05}"} for n, row in enumerate(make_events(0, 49))]
    events += [events[0] | {"user_id": "3"}]
    with serve_in_process(save_small_model(tmp_path / "m", events)) as client:
        post_events(client, *({"user_id": user, "item_id": "i1"} for user in ("00009", "00003")))
        assert recns.forget(client.model_path, [1, 3, 9]) == [9]
        assert read_stored_users(client) == ["00003"]
    assert sorted(recns.load(tmp_path / "m").user_ids) == [f"{n:05}" for n in (0, 2, 3, 4, 5, 6)]


def test_retry_keys_of_deleted_rows_are_purged_and_a_retry_still_counts_once(client):
    store_path = f"{client.model_path}.events"
    for event in make_events(56, 400):
        post_events(client, event)
    undated = [event | {"timestamp": None} for event in make_events(50, 53)]
    post_events(client, *make_events(50, 53))
    post_events(client, *undated, headers={"idempotency-key": "a"})
    with closing(sqlite3.connect(store_path)) as connection:
        keys = connection.execute(
            "SELECT key FROM recns_journal WHERE body LIKE '%user-1%'"
        ).fetchall()
    recns.forget(client.model_path, "user-1")
    content = read_in_subprocess(store_path) + read_in_subprocess(f"{store_path}-wal")
    assert len(keys) == 51
    assert not any(key.encode() in content for (key,) in keys)
    assert post_events(client, *make_events(50, 53))["repeated"]
    assert post_events(client, *undated, headers={"idempotency-key": "a"})["repeated"]
    assert not post_events(client, *undated, headers={"idempotency-key": "b"})["repeated"]


def test_a_reader_of_the_store_delays_the_purge_and_no_write(client, monkeypatch):
    monkeypatch.setattr(write_routes, "PURGE_TIMEOUT_SECONDS", 0)
    post_events(client, *make_events(50, 52))
    store, shared = client.reloader.event_store, client.reloader.metrics.server_state
    with closing(sqlite3.connect(store.file)) as reader, ThreadPoolExecutor(1) as pool:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM recns_journal").fetchall()
        client.delete("/users/user-1")
        purge = pool.submit(client.reloader.purge_deleted_users)
        with closing(sqlite3.connect(store.file, timeout=2)) as writer:
            while not purge.done():  # a checkpoint that waits for the reader makes this time out
                writer.executescript("BEGIN IMMEDIATE; COMMIT")
                time.sleep(0.01)
        assert shared.purged_position == 0
        assert count_trained_events(client.model_path) == 43
    client.reloader._retry_at = 0
    client.reloader.purge_deleted_users()
    assert shared.purged_position == 3


@pytest.mark.parametrize("interface", ["http", "python"])
def test_the_sessions_of_a_deleted_user_are_deleted(tmp_path, cli, monkeypatch, interface):
    """Each session's anonymous row and its login are in the model or in the store."""
    monkeypatch.setattr(write_routes, "PURGE_TIMEOUT_SECONDS", 0)
    rows = {"model": [], "store": []}
    for index, (first, second) in enumerate(product(rows, rows)):
        event = make_events(50 + index, 51 + index)[0] | {"session_id": f"joined-{index}"}
        rows[first].append(event | {"user_id": None})
        rows[second].append(event | {"user_id": "user-1", "item_id": "i20"})
    other_row = make_events(54, 55)[0] | {"user_id": None, "session_id": "unrelated"}
    log = [*make_events(0, 50), *rows["model"], other_row]
    with serve_in_process(path := save_small_model(tmp_path / "m", log)) as client:
        post_events(client, *rows["store"])
        if interface == "http":
            client.delete("/users/user-1")
            client.reloader.purge_deleted_users()
        else:
            recns.forget(path, "user-1")
        assert not any(b"joined-" in read_in_subprocess(file) for file in tmp_path.glob("m*"))
        assert count_trained_events(path) == 50 - 7 + 1
    cli("train", write_csv(tmp_path / "log.csv", log), "--out", path, *QUICK_FLAGS)
    assert count_trained_events(path) == 50 - 7 + 1
