import time

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK
from servers import (
    QUICK_FLAGS,
    count_served_events,
    count_trained_events,
    make_events,
    post_events,
    save_small_model,
    serve_in_process,
    write_csv,
)

import recns


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_updates_swaps_and_rollbacks_count_each_event_once(tmp_path, cli, has_timestamps):
    """The logs repeat the posted events, with timestamps even if they were posted without."""
    now, path = int(time.time()), tmp_path / "m"
    initial = make_events(0, 50, now - 55 * 3600)
    logged = [event | {"timestamp": now - 5} for event in make_events(0, 9)]
    posted = [event if has_timestamps else event | {"timestamp": None} for event in logged]
    with serve_in_process(save_small_model(path, initial)) as client:
        post_events(client, *posted[:4])
        cli("update", path, write_csv(tmp_path / "1.csv", [*logged[:2], logged[8]]))
        assert count_trained_events(path) == count_served_events(client) == 55
        post_events(client, *posted[4:6])
        cli("rollback", path)
        assert count_served_events(client) == 56
        cli("rollback", path)
        assert count_served_events(client) == 57
        for _ in range(2):
            cli("update", path, write_csv(tmp_path / "2.csv", logged[2:5]))
            assert count_trained_events(path) == count_served_events(client) == 57
        assert client.get("/health").json()["unlearned"] == 0

        post_events(client, *posted[6:8])
        log_path = write_csv(tmp_path / "all.csv", initial + logged[:7])
        cli("train", log_path, "--out", path, *QUICK_FLAGS)
        assert count_trained_events(path) == count_served_events(client) == 58
        save_small_model(path, initial + logged[:7])  # a model without a cursor for the store
        assert count_served_events(client) == 58


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_model_without_clock_times_accepts_events(tmp_path, cli, is_ordered):
    frame = pd.DataFrame(make_events(0, 21)).drop(columns="timestamp")
    frame = frame.assign(timestamp=np.arange(21) // 7) if is_ordered else frame
    with serve_in_process(save_small_model(tmp_path / "m", frame)) as client:
        post_events(client, *({"user_id": "user-0", "item_id": item} for item in ("i9", "i8")))
        for _ in range(2):
            assert count_served_events(client) == 23
            item_ids = [row["item_id"] for row in client.get("/users/user-0").json()]
            assert item_ids[:2] == ["i8", "i9"] if is_ordered else len(item_ids) == 5
            cli("update", client.model_path)


def test_resumed_training_uses_the_events_that_it_started_with(client, tmp_path):
    options = {"events": tmp_path / "m.events", "checkpoints": tmp_path / "checkpoints", **QUICK}
    for resume in (False, True):
        post_events(client, *make_events(50 + resume, 51 + resume))
        model = recns.fit(pd.DataFrame(make_events(0, 50)), resume=resume, **options)
        assert len(model.state.events) == 51


def test_the_ids_of_acknowledged_items_do_not_fail_an_update(client, cli):
    client.put("/items", json=[{"item_id": f"gift-i{n}", "title": "Box"} for n in range(6)])
    cli("update", client.model_path)
    assert len(recns.load(client.model_path).state.items) == 21 + 6


def test_training_uses_the_later_of_an_item_table_and_a_change(client, tmp_path, cli):
    client.put("/items", json=[{"sku": "i1", "name": "a"}, {"sku": "i2", "name": "a"}])
    time.sleep(0.05)
    items_path = write_csv(tmp_path / "items.csv", {"item_id": ["i2", "i3"], "title": "b"})
    client.put("/items", json=[{"item_id": "i3", "title": "c"}])
    log_path = write_csv(tmp_path / "log.csv", make_events(0, 50))
    cli("train", log_path, "--items", items_path, "--out", client.model_path, *QUICK_FLAGS)
    client.reloader.reload()
    rows = client.get("/items", params={"item_id": ["i1", "i2", "i3"]}).json()
    assert [row["title"] for row in rows] == ["a", "b", "c"]


@pytest.mark.parametrize("has_timestamps", [False, True])
def test_a_repeat_on_each_night_is_learned_and_a_file_counts_once(tmp_path, cli, has_timestamps):
    frame = pd.DataFrame(make_events(0, 50))
    frame = frame if has_timestamps else frame.drop(columns="timestamp")
    purchase = {"user_id": "user-1", "item_id": "i1"}
    with serve_in_process(path := save_small_model(tmp_path / "m", frame)) as client:
        for night in range(3):
            post_events(client, purchase, headers={"idempotency-key": str(night)})
            cli("update", path)
    assert count_trained_events(path) == 53
    repeats = pd.DataFrame(make_events(0, 30)).drop(columns="timestamp")
    for log, expected in [(repeats, 83), (repeats, 83), (frame, 83), (repeats[:25], 108)]:
        cli("update", path, write_csv(tmp_path / "log.csv", log), "--events", "none")
        assert count_trained_events(path) == expected


@pytest.mark.parametrize(("resolution", "offset"), [(86_400, 0), (60, 0), (86_400, -8), (1, 5.5)])
def test_a_log_of_dates_or_local_times_overlaps_the_store(tmp_path, cli, resolution, offset):
    def write_log(stop):
        frame = pd.DataFrame(make_events(0, stop))
        frame["timestamp"] = (frame["timestamp"] + int(3600 * offset)) // resolution * resolution
        return write_csv(tmp_path / "log.csv", frame)

    path = save_small_model(tmp_path / "m", pd.read_csv(write_log(100)))
    with serve_in_process(path) as client:
        post_events(client, *make_events(100, 200))
    cli("train", write_log(200), "--out", path, *QUICK_FLAGS)
    assert count_trained_events(path) == 200


@pytest.mark.parametrize("fields", [lambda n: {"item_id": f"junk-{n}"}, lambda n: {"timestamp": 0}])
def test_bad_stored_events_are_set_aside_and_the_rest_is_learned(client, tmp_path, cli, fields):
    events = make_events(50, 53)
    post_events(client, *(events[0] | fields(n) for n in range(1100)))
    post_events(client, *events)
    assert "Set aside 1,100 stored events" in cli("update", client.model_path).err
    assert count_trained_events(client.model_path) == count_served_events(client) == 53
    log_path = write_csv(tmp_path / "log.csv", make_events(0, 50))
    assert "Set aside" in cli("train", log_path, "--out", client.model_path, *QUICK_FLAGS).err
    assert count_trained_events(client.model_path) == 53


@pytest.mark.parametrize("is_model_served_first", [True, False])
def test_no_event_is_skipped_after_an_older_store_is_restored(tmp_path, cli, is_model_served_first):
    path, store_path = save_small_model(tmp_path / "m"), tmp_path / "m.events"
    with serve_in_process(path) as client:
        post_events(client, *make_events(50, 52))
        cli("backup", path, "--out", tmp_path / "backup")
        post_events(client, *make_events(52, 57))
    cli("update", path)
    (tmp_path / "backup/m.events").replace(store_path)
    if not is_model_served_first:
        cli("rollback", path)
    with serve_in_process(path) as client:
        post_events(client, *make_events(57, 59))
        post_events(client, *make_events(59, 65))
        if not is_model_served_first:
            cli("rollback", path)
        assert count_served_events(client) == 65
    cli("update", path)
    assert count_trained_events(path) == 65
