"""Every writer keeps the tombstones, the lock and the previous version."""

import shutil
import threading
import time
from contextlib import closing

import pytest
from helpers import QUICK, log_of

import recns
from recns.config.splits import DAY
from recns.model.erasure import hash_user_id
from recns.online import repository
from recns.online.erasure import read_tombstones
from recns.online.event_store import EVENTS, EventStore
from recns.online.model_files import get_previous_path, lock_model
from recns.online.repository import ModelRepository

ROWS = [(f"u{n % 5}", f"i{n % 7}", 1, 1_700_000_000 + 3600 * n) for n in range(30)]
REMAINING_USERS = {"u0", "u2", "u3", "u4"}


@pytest.fixture(scope="module")
def small_model():
    return recns.fit(log_of(*ROWS), **QUICK)


@pytest.fixture
def path(small_model, tmp_path):
    """A model file with a previous version."""
    for _ in range(2):
        small_model.save(tmp_path / "m")
    return tmp_path / "m"


def load_user_ids(path):
    return set(recns.load(path).user_ids)


def test_save_does_not_restore_a_deleted_user(small_model, path):
    assert recns.forget(path, ["u1", "unknown"]) == ["unknown"]
    for _ in range(2):
        small_model.save(path)
        assert load_user_ids(path) == load_user_ids(get_previous_path(path)) == REMAINING_USERS
    assert set(recns.load(path).update(log_of(*ROWS)).user_ids) == REMAINING_USERS


@pytest.mark.parametrize("writer", ["python", "command"])
def test_events_after_a_deletion_start_a_new_history(cli, path, tmp_path, writer):
    recns.forget(path, "u1")
    later_row = "u1", "i0", 1, time.time() + 2 * DAY
    if writer == "python":
        recns.fit(log_of(*(row for row in ROWS if row[0] != "u1"), later_row), **QUICK).save(path)
    else:
        log_of(*ROWS, later_row).to_frame().to_csv(tmp_path / "log.csv", index=False)
        flags = "--valid", "none", "--epochs", 1, "--set", "second_stage=false"
        cli("train", tmp_path / "log.csv", "--out", path, *flags)
    state = recns.load(path).state
    assert len(state.events.to_frame().query("user_id == 'u1'")) == 1
    assert hash_user_id("u1") in state.tombstones


def test_a_damaged_model_loses_neither_tombstones_nor_the_previous_version(small_model, path):
    recns.forget(path, "u1")
    expected = get_previous_path(path).read_bytes()
    path.write_bytes(b"damaged")
    small_model.save(path)
    assert load_user_ids(path) == REMAINING_USERS
    assert get_previous_path(path).read_bytes() == expected


def test_rollback_completes_an_interrupted_erasure(path, tmp_path):
    shutil.copy(path, tmp_path / "unpurged")
    recns.forget(path, "u1")
    shutil.copy(tmp_path / "unpurged", get_previous_path(path))
    recns.rollback(path)
    assert load_user_ids(path) == REMAINING_USERS


def test_save_applies_the_files_tombstones_to_the_event_store(small_model, path):
    with closing(EventStore(f"{path}.events")) as store:
        store.append(EVENTS, [(user, "i0", 1, None, None, None) for user in ("u1", "u2")])
        recns.forget(path, "u1", events="none")
        assert not read_tombstones(store)
        small_model.save(path)
        assert set(read_tombstones(store)) == {hash_user_id("u1")}
        assert [row[0] for record in store.read_records(0, 2) for row in record.rows] == ["u2"]


def test_save_waits_for_another_writer(small_model, path, monkeypatch):
    writer = threading.Thread(target=small_model.forget("u1").save, args=[path])
    with lock_model(path):
        monkeypatch.setattr(repository, "PUBLISH_TIMEOUT_SECONDS", 0)
        with pytest.raises(recns.RecnsError, match="Another process"):
            small_model.save(path)
        monkeypatch.undo()
        writer.start()
        writer.join(0.2)
        assert "u1" in load_user_ids(path)
    writer.join()
    assert load_user_ids(path) == REMAINING_USERS


def test_the_lock_is_held_until_the_outermost_block_ends(small_model, path):
    owner = ModelRepository(path)
    with owner.lock():
        owner.publish(small_model.state)
        with pytest.raises(recns.RecnsError, match="Another process"):
            recns.forget(path, "u1")
    assert recns.forget(path, "u1") == []
