"""A store belongs to one model."""

import os

import pytest
from servers import (
    QUICK_FLAGS,
    count_trained_events,
    make_events,
    post_events,
    save_small_model,
    serve_in_process,
    write_csv,
)

import recns
from recns.online.locations import check_new_store

OTHER_EVENTS = [row | {"item_id": f"other-{row['item_id']}"} for row in make_events(0, 30)]


def test_another_model_does_not_absorb_the_exported_store(client, tmp_path, cli, monkeypatch):
    post_events(client, {"user_id": "customer", "item_id": "i1"})
    other_path, store_path = tmp_path / "other", f"{client.model_path}.events"
    monkeypatch.setenv("RECNS_EVENTS", store_path)
    for events in (make_events(0, 30), OTHER_EVENTS):
        train = "train", write_csv(tmp_path / "log.csv", events), "--out", other_path, *QUICK_FLAGS
        assert "belongs to the model" in cli(*train, status=2).err
    assert "belongs to the model" in cli(*train, "--events", store_path, status=2).err
    cli(*train, "--events", "none")
    assert "Ignoring RECNS_EVENTS" in cli("update", other_path, tmp_path / "log.csv").err
    assert count_trained_events(other_path) == 30
    with pytest.raises(recns.RecnsError, match="belongs to the model"):
        recns.load(other_path).update(events=store_path)
    with (
        pytest.raises(recns.RecnsError, match="belongs"),
        serve_in_process(other_path, store_url=store_path),
    ):
        pass
    log_path = write_csv(tmp_path / "log.csv", make_events(0, 50))
    cli("train", log_path, "--out", client.model_path, *QUICK_FLAGS)
    assert count_trained_events(client.model_path) == 51


def test_a_model_that_was_renamed_without_its_store_is_refused(tmp_path, cli):
    with serve_in_process(save_small_model(tmp_path / "m")) as client:
        client.put("/items", json=[{"item_id": "i1", "available": False}])
    path = (tmp_path / "m").rename(tmp_path / "new")
    for arguments in (["serve"], ["forget", "--user", "user-1"], ["recommend", "--all-users"]):
        assert (
            "rename the store to new.events"
            in cli(arguments[0], path, *arguments[1:], status=2).err
        )
    store_path = (tmp_path / "m.events").rename(tmp_path / "new.events")
    cli("update", path)
    store_path.unlink()
    with pytest.raises(recns.RecnsError, match="has learned from an event store"):
        check_new_store(path, store_path)
    assert (
        "new.previous"
        in cli("forget", path.rename(tmp_path / "x"), "--user", "user-1", status=2).err
    )


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="chown needs root")
def test_files_that_root_creates_get_the_models_owner(tmp_path, cli):
    os.chown(path := save_small_model(tmp_path / "m"), 1234, 5678)
    with serve_in_process(path) as client:
        post_events(client, *make_events(50, 51))
        cli("update", path)
        cli("forget", path, "--user", "user-2")
        cli("backup", path, "--out", tmp_path / "backup")
        cli("restore", tmp_path / "backup/m", "--out", tmp_path / "restored")
        owners = {file.name: file.stat().st_uid for file in tmp_path.rglob("*")}
    assert {"m.previous", "m.events", "m.tombstones", "restored.events"} < set(owners)
    assert owners == dict.fromkeys(owners, 1234)
