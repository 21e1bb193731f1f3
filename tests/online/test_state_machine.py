"""Random operations on a model and its store, against a reference of plain Python values."""

import tempfile
from collections import Counter
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from servers import (
    USER_IDS,
    create_database,
    make_events,
    post_events,
    save_small_model,
    serve_in_process,
)

import recns
from recns.server import write_routes

USERS = st.sampled_from([*USER_IDS[:2], "new-user"])
ITEM_IDS = ["i0", "i1", "i2"]
ITEMS = st.sampled_from(ITEM_IDS)
NUMBERS = count()


class ServingMachine(RuleBasedStateMachine):
    def __init__(self, server_url):
        super().__init__()
        self.server_url, self.cleanup, self.server = server_url, ExitStack(), ExitStack()
        self.directory = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.path = save_small_model(self.directory / "m")
        self.events = [(row["user_id"], row["item_id"]) for row in make_events(0, 50)]
        self.titles, self.last_batch, self.backup = {}, None, None
        self.start_server(self.create_store())

    def create_store(self):
        name = f"store_{next(NUMBERS)}"
        return create_database(self.server_url, name) if self.server_url else self.directory / name

    def start_server(self, store):
        self.store = store
        self.client = self.server.enter_context(serve_in_process(self.path, store_url=store))

    def teardown(self):
        self.server.close()
        self.cleanup.close()

    @initialize()
    def prepare_rollback_and_restore(self):
        self.post_batch([("user-0", "i1")])
        self.update_model()
        self.create_backup()

    @rule(pairs=st.lists(st.tuples(USERS, ITEMS), min_size=1, max_size=3))
    def post_batch(self, pairs):
        events = [{"user_id": user_id, "item_id": item_id} for user_id, item_id in pairs]
        self.last_batch = events, {"idempotency-key": str(next(NUMBERS))}
        assert not post_events(self.client, *events, headers=self.last_batch[1])["repeated"]
        self.events += pairs

    @precondition(lambda self: self.last_batch)
    @rule()
    def retry_batch(self):
        assert post_events(self.client, *self.last_batch[0], headers=self.last_batch[1])["repeated"]

    @rule(item_id=ITEMS)
    def change_item(self, item_id):
        self.titles[item_id] = f"title {next(NUMBERS)}"
        row = {"item_id": item_id, "title": self.titles[item_id]}
        self.client.put("/items", json=[row]).raise_for_status()

    @rule(user_id=USERS, interface=st.sampled_from(["python", "http", "http without purge"]))
    def delete_user(self, user_id, interface):
        if interface == "python":
            recns.forget(self.path, user_id, self.store)
        else:
            self.client.delete(f"/users/{user_id}").raise_for_status()
        if interface == "http":
            self.client.reloader.purge_deleted_users()
        self.events = [pair for pair in self.events if pair[0] != user_id]
        self.last_batch = None
        if self.backup is not None and interface != "http without purge":
            self.backup[0] = [pair for pair in self.backup[0] if pair[0] != user_id]
        elif self.backup is not None:
            self.backup = None

    @rule()
    def update_model(self):
        model = recns.load(self.path, self.store).update(
            events=self.store, epochs=1, progress=False
        )
        model.save(self.path, self.store)
        frame = model.state.events.to_frame()
        assert Counter(zip(frame["user_id"], frame["item_id"], strict=True)) == Counter(self.events)

    @rule()
    def roll_back(self):
        recns.rollback(self.path)

    @rule()
    def restart_server(self):
        self.server.close()
        self.start_server(self.store)

    @rule()
    def create_backup(self):
        recns.backup(self.path, self.directory / "backup", self.store)
        self.backup = [list(self.events), dict(self.titles)]

    @precondition(lambda self: self.backup)
    @rule(is_store_lost=st.booleans())
    def restore_backup(self, is_store_lost):
        self.server.close()
        store = self.create_store() if is_store_lost else self.store
        if is_store_lost:
            self.path.unlink()
            self.events, self.titles, self.last_batch = (
                list(self.backup[0]),
                dict(self.backup[1]),
                None,
            )
        recns.restore(self.directory / "backup/m", self.path, store)
        self.start_server(store)

    @invariant()
    def check_served_state(self):
        self.client.reloader.reload()
        for user_id in [*USER_IDS[:3], "new-user"]:
            response = self.client.get(f"/users/{user_id}")
            actual = [row["item_id"] for row in response.json()] if response.is_success else []
            assert sorted(actual) == sorted(item for user, item in self.events if user == user_id)
        rows = self.client.get("/items", params={"item_id": ITEM_IDS}).json()
        assert {row["item_id"]: row["title"] for row in rows if row.get("title")} == self.titles


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_no_event_is_lost_or_doubled_and_no_deleted_user_returns(backend, request, monkeypatch):
    monkeypatch.setattr(write_routes, "PURGE_TIMEOUT_SECONDS", 0)
    url = request.getfixturevalue("postgresql_url") if backend == "postgresql" else None
    options = settings(
        max_examples=3,
        stateful_step_count=15,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: ServingMachine(url), settings=options)
