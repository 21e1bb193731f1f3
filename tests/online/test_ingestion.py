import json
import time

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import (
    START_TIME,
    count_served_events,
    get_recommended_ids,
    make_events,
    post_events,
    save_small_model,
    serve_in_process,
    write_csv,
)

import recns
from recns.config.splits import DAY
from recns.online import ingestion

UNDATED_EVENT = {"user_id": "user-1", "item_id": "i1"}


def test_one_invalid_event_rejects_its_batch(client):
    events = make_events(50, 53)
    for fields in ({"event": "zzz"}, {"timestamp": "soon"}, {"timestamp": 4e9}, {"x": 1}):
        assert client.post("/events", json=[*events, events[0] | fields]).is_client_error
    assert count_served_events(client) == 50


def test_a_retry_is_stored_once_and_only_an_ambiguous_one_expires(client, monkeypatch):
    def post_batches():
        results = [
            post_events(client, *make_events(50, 53)),
            post_events(client, UNDATED_EVENT, headers={"idempotency-key": "a"}),
            post_events(client, UNDATED_EVENT),
            post_events(client, {"item_id": "i1"}),
        ]
        return [result["repeated"] for result in results]

    start_time = time.time()
    for elapsed_seconds, expected in [
        (0, [False, False, False, False]),
        (59, [True, True, True, False]),
        (61, [True, True, False, False]),
        (400 * DAY, [True, True, False, False]),
    ]:
        monkeypatch.setattr(time, "time", lambda seconds=elapsed_seconds: start_time + seconds)
        assert post_batches() == expected
    assert client.get("/health").json()["unlearned"] == 3 + 1 + 3 + 4


def test_event_types_and_ratings_are_read_as_in_the_training_log(tmp_path):
    labels = [("view", 9), ("buy", None), ("meh", None), ("glance", None), ("buy", 6), ("buy", 2)]
    events = [
        event | {"event": labels[index % 6][0], "rating": labels[index % 6][1]}
        for index, event in enumerate(make_events(0, 60))
    ]
    options = {
        "dislike_values": "meh",
        "shown_values": "glance",
        "min_rating": 7,
        "guest_values": "0",
    }
    posted = [row | {"user_id": "x", "timestamp": row["timestamp"] + 3 * DAY} for row in events[:6]]
    for index, name in enumerate(["Thumbs Down", "add_to_cart"]):
        timestamp = START_TIME + 4 * DAY + index
        posted.append({"user_id": "x", "item_id": name, "event": name, "timestamp": timestamp})
    outcome_names = ["skipped", "taken", "disliked"]
    expected = recns.read(pd.DataFrame(posted), **options).outcomes
    with serve_in_process(save_small_model(tmp_path / "m", events, **options)) as client:
        post_events(client, *posted, posted[0] | {"user_id": 0})
        history = client.get("/users/x").json()[::-1]
        assert [row["outcome"] for row in history] == [outcome_names[code] for code in expected]
        assert [row["event"] for row in history[:6]] == [name for name, _ in labels]
        assert client.get("/users/0").status_code == 404
        assert "i2" not in get_recommended_ids(client, "x", exclude="nothing")


def test_separately_valid_item_changes_are_valid_together(shop_client):
    item_ids, path = get_recommended_ids(shop_client, "shopper-1")[:3], shop_client.model_path
    for item_id, price in zip(item_ids, ("1.234,5", "1,234.5", []), strict=True):
        shop_client.put("/items", json=[{"item_id": item_id, "price": price}]).raise_for_status()
    model = recns.load(path).update(events=f"{path}.events")
    assert set(model.recommend("a", where={"price": 1234.5})["item_id"]) == set(item_ids[:2])


def test_no_event_or_item_causes_a_server_error(shop_client):
    cell = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
    cell |= st.lists(cell, max_size=2) | st.dictionaries(st.just("lt"), cell) | st.just("1e999")

    def generate_rows(*names):
        optional = dict.fromkeys(names, cell)
        row = st.fixed_dictionaries({"item_id": st.just("a")}, optional=optional)
        return st.lists(row, min_size=1, max_size=2)

    @given(
        generate_rows("user_id", "timestamp"),
        generate_rows("event", "rating"),
        generate_rows("title", "price", "new"),
        cell,
    )
    def check_requests(timed_events, labelled_events, items, filter_value):
        headers = {"content-type": "application/json"}
        for method, path, body in (
            ("POST", "/events", timed_events),
            ("POST", "/events", labelled_events),
            ("PUT", "/items", items),
            ("POST", "/recommend", {"user_id": "a", "where": {"price": filter_value}}),
        ):
            response = shop_client.request(method, path, content=json.dumps(body), headers=headers)
            assert response.status_code < 500
        assert shop_client.get("/items?item_id=a").is_success

    check_requests()


@pytest.mark.parametrize("id_prefix", ["", "00", "user-"])
def test_placeholder_user_ids_are_anonymous_exactly_as_in_a_log(tmp_path, id_prefix):
    events = [row | {"user_id": f"{id_prefix}{n % 7}"} for n, row in enumerate(make_events(0, 30))]
    placeholders = ["null", "undefined", "Guest", "NA", "anonymous", "None", ""]
    posted = [events[-1] | {"user_id": user_id} for user_id in placeholders]
    log_path = write_csv(tmp_path / "log.csv", events + posted)
    expected = set(recns.read(log_path).user_ids.strings) & set(placeholders)
    assert id_prefix == "user-" or not expected
    with serve_in_process(save_small_model(tmp_path / "m", events)) as client:
        assert post_events(client, *posted)["accepted"] == len(posted)
        actual = {name for name in placeholders[:-1] if client.get(f"/users/{name}").is_success}
        assert actual == expected
        for _ in range(2):
            result = post_events(client, {"user_id": "null", "item_id": "i1"})
        assert result["repeated"] == ("null" in expected)


@pytest.mark.parametrize(
    ("cells", "expected_limit"),
    [
        ({"embedding": [0.5] * 25_000}, "4,096"),
        ({"embedding": str([0.5] * 5000)}, "4,096"),
        ({"first": [0.5] * 3000, "second": [0.5] * 3000}, "4,096"),
        ({"tags": ["a"] * 5000}, "4,096"),
        ({"title": "a" * 70_000}, "65,536"),
        ({"tags": ["a" * 40_000, "b" * 40_000]}, "65,536"),
        ({"a" * 2000: 1}, "1024"),
    ],
)
def test_an_oversized_cell_is_rejected_with_its_limit(client, cells, expected_limit):
    response = client.put("/items", json=[{"item_id": "i1", **cells}])
    assert response.is_client_error
    assert expected_limit in response.json()["detail"]
    assert client.get("/health").json()["unlearned"] == 0


def test_the_largest_accepted_cells_do_not_stop_a_restart(shop_client):
    row = {"item_id": "new", "title": "a b " * 16_384, "embedding": [0.123456789] * 4096}
    shop_client.put("/items", json=[row]).raise_for_status()
    assert shop_client.put("/items", json=[{"item_id": "new", "more": [0.5]}]).status_code == 400
    with serve_in_process(shop_client.model_path) as restarted_client:
        assert restarted_client.post("/similar", json={"item_id": "new"}).json()


def test_the_growth_of_vector_columns_is_bounded(client, monkeypatch):
    def put_item(item_id, **cells):
        return client.put("/items", json=[{"item_id": item_id, **cells}]).status_code

    monkeypatch.setattr(ingestion, "MAX_ADDED_VECTOR_VALUES", 22 * 10)  # the model has 21 items
    assert put_item("i1", embedding=[0.5] * 11) == 400
    assert put_item("i1", embedding=[0.5] * 10) == put_item("new-1") == 200
    assert put_item("new-2") == 400
    post_events(client, {"item_id": "new-3"})
    assert put_item("i1", available=False) == 200


def test_an_oversized_vector_in_an_existing_store_is_ignored(client):
    row = {"item_id": "i1", "title": "Kettle", "embedding": [0.5] * 5000}
    client.reloader.event_store.append("items", [row])
    with serve_in_process(client.model_path) as restarted_client:
        assert restarted_client.get("/items?item_id=i1").json()[0]["title"] == "Kettle"
    model = recns.load(client.model_path).update(events=f"{client.model_path}.events")
    assert "embedding" not in model.state.items.columns
