"""Python, the commands and the server answer from the same state."""

import os
import time

import pandas as pd
import pytest
from servers import (
    count_served_events,
    count_trained_events,
    get_recommendations,
    make_events,
    post_events,
    serve_in_process,
    write_csv,
)

import recns


def test_python_and_the_command_give_the_servers_lists(shop_client, cli):
    client, path = shop_client, shop_client.model_path
    user_id = recns.load(path).user_ids[0]
    first, second = (row["item_id"] for row in get_recommendations(client, user_id, k=2))
    client.put("/items", json=[{"item_id": first, "available": False}])
    post_events(client, {"user_id": user_id, "item_id": second, "event": "dislike"})
    expected = [row["item_id"] for row in get_recommendations(client, user_id)]
    assert not {first, second} & set(expected)
    assert list(recns.load(path).recommend(user_id)["item_id"]) == expected
    rows = cli("recommend", path, "--all-users", "--json").json
    assert [row["item_id"] for row in rows if row["user_id"] == user_id] == expected
    assert first in set(recns.load(path, events="none").recommend(user_id)["item_id"])


def test_a_loaded_model_saves_updates_evaluates_and_forgets(client, tmp_path):
    path, test = client.model_path, pd.DataFrame(make_events(50, 57)).assign(item_id="i20")
    expected_scores = recns.load(path).evaluate(test)
    post_events(client, *test.to_dict("records"), {"user_id": "new", "item_id": "i1"})
    model = recns.load(path)
    assert set(model.recommend("new")["source"]) != {"popularity"}
    assert set(model.forget("new").recommend("new")["source"]) == {"popularity"}
    assert model.evaluate(test) == expected_scores
    model.export(tmp_path / "vectors")
    model.save(path)
    assert (count_trained_events(path), sum_served_counts(client)) == (50, 58)
    model.update(events=f"{path}.events").save(path)
    assert (count_trained_events(path), sum_served_counts(client)) == (58, 58)


def sum_served_counts(client):
    client.reloader.reload()
    return round(client.reloader.loaded_model.updater.state.pipeline.popularity.counts.sum())


@pytest.mark.parametrize("is_table_later", [False, True])
@pytest.mark.parametrize("command", ["update", "serve"])
def test_the_later_item_change_wins(client, tmp_path, cli, command, is_table_later):
    path = client.model_path
    client.put("/items", json=[{"item_id": "i1", "available": False}])
    items_path = write_csv(tmp_path / "items.csv", {"item_id": ["i1", "i2"], "available": True})
    os.utime(items_path, (time.time() + (5 if is_table_later else -5),) * 2)
    with serve_in_process(path, items=items_path if command == "serve" else None) as server:
        for _ in range(2):
            cli("update", path, *["--items", items_path] * (command == "update"))
            assert count_served_events(server) == 50
            assert server.get("/items?item_id=i1").json()[0]["available"] == is_table_later
    rows = cli("recommend", path, "--user", "x", "-k", 30, "--items", items_path, "--json").json
    assert ("i1" in [row["item_id"] for row in rows]) == is_table_later


def test_a_table_applied_in_python_overrides_pending_changes(client):
    client.put("/items", json=[{"item_id": "i1", "title": "old"}])
    model = recns.load(client.model_path).with_items([{"item_id": "i1", "title": "new"}])
    model.save(client.model_path)
    assert client.reloader.reload()
    assert client.get("/items?item_id=i1").json()[0]["title"] == "new"


def test_a_served_table_overrides_neither_a_later_table_nor_a_change(client, tmp_path, cli):
    old_path = write_csv(tmp_path / "old.csv", {"item_id": ["i1", "i2", "i3"], "title": "old"})
    os.utime(old_path, (time.time() - 5,) * 2)
    new_path = write_csv(tmp_path / "new.csv", {"item_id": ["i1", "i2"], "title": "new"})
    cli("update", client.model_path, "--items", new_path)
    client.put("/items", json=[{"item_id": "i2", "title": "changed"}])
    with serve_in_process(client.model_path, items=old_path) as server:
        rows = server.get("/items", params={"item_id": ["i1", "i2", "i3"]}).json()
    assert [row["title"] for row in rows] == ["new", "changed", "old"]
