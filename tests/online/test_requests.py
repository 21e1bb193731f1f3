"""Next-click and basket requests, from the training examples to the server."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import DAY, START_TIMESTAMP
from servers import post_events, serve_in_process

import recns
from recns.config.inference import BASKET, NEXT_CLICK
from recns.data.histories import sort_by_user
from recns.data.visitors import resolve_visitors
from recns.evaluation.requests import build_request_examples
from recns.model.erasure import apply_tombstones, hash_session_id
from recns.ranking.pipeline import Pipeline
from recns.ranking.request_sampling import RequestSampler

SETTINGS = {"search": [], "l2": 0.01, "epochs": 2}
ITEM_COUNT, VISIT_COUNT, CUTOFF = 120, 2500, START_TIMESTAMP + 56 * DAY


def create_log(column, step_seconds, is_random=False):
    """Each visit has items n, n + 1, n + 2 and n + 3, or four random ones. Half are anonymous."""
    rng, visits = np.random.default_rng(0), np.arange(VISIT_COUNT).repeat(4)
    steps, users = np.tile(np.arange(4), VISIT_COUNT), rng.integers(-300, 300, VISIT_COUNT)
    items = (rng.integers(ITEM_COUNT, size=VISIT_COUNT)[visits] + steps) % ITEM_COUNT
    starts = START_TIMESTAMP + np.sort(rng.integers(60 * DAY, size=VISIT_COUNT))
    starts -= starts % DAY * (step_seconds == 0)
    columns = {
        "user_id": [f"u{user}" if user >= 0 else None for user in users[visits]],
        "item_id": [f"i{item}" for item in (rng.permutation(items) if is_random else items)],
        "timestamp": starts[visits] + steps * step_seconds,
        column: [f"g{visit}" for visit in visits],
    }
    return pd.DataFrame(columns).sort_values("timestamp", kind="stable")


LOGS = {NEXT_CLICK: ("session_id", 40), BASKET: ("order_id", 0)}


@pytest.fixture(scope="module")
def models():
    logs = {name: create_log(*arguments) for name, arguments in LOGS.items()}
    return {n: recns.fit(log[log["timestamp"] <= CUTOFF], **SETTINGS) for n, log in logs.items()}


def request_ids(client, **fields):
    rows = client.post("/recommend", json=fields).raise_for_status().json()
    return [row["item_id"] for row in rows]


def test_each_interface_completes_a_basket(models, tmp_path, cli):
    models[BASKET].save(path := tmp_path / "m")
    expected = models[BASKET].recommend(basket=["i10", "i11"], k=4)
    assert set(expected["item_id"]) == {"i8", "i9", "i12", "i13"}
    assert set(expected["source"]) == {"basket"}
    cli("recommend", path, "--basket", "i10,i11", "-k", 4, "--out", tmp_path / "list.csv")
    assert pd.read_csv(tmp_path / "list.csv")["item_id"].tolist() == expected["item_id"].tolist()
    with serve_in_process(path) as client:
        assert request_ids(client, basket=["i10", "i11"], k=4) == expected["item_id"].tolist()


def test_a_session_follows_its_events_and_joins_its_user_at_login(models, tmp_path):
    assert models[NEXT_CLICK].recommend(history=["i50"], k=1)["item_id"][0] == "i51"
    models[NEXT_CLICK].save(path := tmp_path / "m")
    with serve_in_process(path) as client:
        for item, expected in (("i20", "i21"), ("i21", "i22")):
            post_events(client, {"session_id": "s", "item_id": item})
            assert request_ids(client, session_id="s", k=1) == [expected]
        post_events(client, {"session_id": "s", "user_id": "new", "item_id": "i22"})
        assert request_ids(client, user_id="new", k=1) == ["i23"]
        assert request_ids(client, user_id="other", session_id="s", k=1) != ["i23"]


def test_a_model_without_users_accepts_them_everywhere(tmp_path, cli):
    log = create_log(*LOGS[NEXT_CLICK]).drop(columns="user_id")
    model = recns.fit(log, **SETTINGS)
    model.save(path := tmp_path / "m")
    assert set(model.recommend("first")["source"]) == {"popularity"}
    assert len(model.rank("first", ["i1", "i2"])) == 2
    assert len(model.explain("first", "i1", k=1)) == 1
    cli("export", path, "--out", tmp_path / "vectors")
    cli("recommend", path, "--all-users", "--out", tmp_path / "lists.csv")
    with serve_in_process(path) as client:
        for user_id in ("first", 7):
            post_events(client, {"user_id": user_id, "item_id": "i20"})
            assert request_ids(client, user_id=user_id, k=1) == ["i21"]
        assert len(client.get("/users/first").json()) == 1
        assert client.get("/users").status_code == client.get("/health").status_code == 200
        assert client.delete("/users/7").status_code in (200, 202)
    cli("update", path, "--epochs", 1)
    assert recns.load(path).user_ids.tolist() == ["first"]


def test_erasing_a_session_removes_it_from_the_event_index(models):
    state = models[NEXT_CLICK].state
    session_id = state.events.session_ids.strings[state.events.sessions[state.events.users < 0][0]]
    erased = apply_tombstones(state, {hash_session_id(session_id): 2e9})
    old, new = (each.pipeline.retrievers["session"] for each in (state, erased))
    assert len(set(old.keys) - set(new.keys)) == 1
    assert len(old.items) - len(new.items) == len(state.events) - len(erased.events) == 4


def test_a_transition_from_live_sessions_counts_before_any_update(models, tmp_path):
    models[NEXT_CLICK].save(path := tmp_path / "m")
    with serve_in_process(path) as client:
        assert "i90" not in request_ids(client, history=["i5"], k=3)
        for user, item in ((user, item) for user in range(60) for item in ("i5", "i90")):
            post_events(client, {"user_id": f"v{user}", "session_id": f"s{user}", "item_id": item})
        assert "i90" in request_ids(client, history=["i5"], k=3)


@pytest.mark.parametrize("request_type", LOGS)
def test_noise_shows_no_gain(models, request_type):
    noise_model = recns.fit(create_log(*LOGS[request_type], is_random=True), **SETTINGS)
    signal, noise = (
        model.summary.requests[request_type] for model in (models[request_type], noise_model)
    )
    assert signal.score > 0.6
    assert noise.score < 0.1  # a random list scores 0.04 to 0.06
    assert noise.verdict[0] != "better"


@pytest.mark.parametrize("request_type", LOGS)
def test_a_training_example_has_the_features_of_a_served_request(
    models, request_type, tmp_path, monkeypatch
):
    state, log = models[request_type].state, create_log(*LOGS[request_type])
    events = resolve_visitors(sort_by_user(recns.read(log)))
    user_count, calls = len(state.events.user_ids), []
    compute_features = Pipeline.compute_features

    def record_features(self, query, encodings, items):
        calls.append((query, items, partial(compute_features, self, query, encodings)))
        return compute_features(self, query, encodings, items)

    monkeypatch.setattr(Pipeline, "compute_features", record_features)
    models[request_type].save(path := tmp_path / "m")
    for seed in range(4):
        build_request_examples(
            state.pipeline, events, state.timeline, {request_type: 1}, user_count, seed
        )
        query, items, compute_expected = calls.pop()
        sampler = RequestSampler(events, state.timeline, user_count, seed)
        now, own = query.histories.now[0], sampler.sample(request_type, 1).query.histories.events
        has_history = len(own) > (len(query.baskets.values) if query.baskets else 0)
        visitor = events.user_ids.strings[own.users[0]] if has_history else ""
        later = log[(log["timestamp"] > state.timeline.now) & (log["timestamp"] <= now)]
        fields = {"user_id": visitor} if visitor.startswith("u") else {}
        if request_type == BASKET:
            fields["basket"] = events.item_ids.strings[query.baskets.values].tolist()
        else:
            fields["session_id"] = own.session_ids.strings[own.sessions[-1]]
        with serve_in_process(path, store_url=str(tmp_path / f"{seed}.events")) as client:
            rows = [row.dropna().to_dict() for _, row in later.iterrows()]
            rows.append({"user_id": "clock", "item_id": "i0", "event": False, "timestamp": now})
            for start in range(0, len(rows), 100):
                post_events(client, *rows[start : start + 100])
            request_ids(client, **fields)
        served_query, _, compute_served = calls.pop()
        assert served_query.request_type == request_type
        served, expected = (
            pd.DataFrame(compute(items), dtype=float)
            for compute in (compute_served, compute_expected)
        )
        differences = (served - expected).abs().max(skipna=False)
        assert differences[~(differences < 0.01)].to_dict() == {}
