"""An adjacency list, whose lines may hold each user's items in the order of time."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recns
from recns.data.ordering import get_group_positions

FIT_OPTIONS = {"search": [], "epochs": 2, "valid": None}


def generate_walks():
    """Each user walks one way round a ring of 200 items, in steps of 1 or 2."""
    rng = np.random.default_rng(0)
    steps = rng.integers(1, 3, (400, 21)) * rng.choice([-1, 1], (400, 1))
    return (rng.integers(200, size=(400, 1)) + steps.cumsum(axis=1)) % 200


def write_adjacency(directory, lists, name="train.txt", first_user=0):
    lines = (" ".join(map(str, [user, *items])) for user, items in enumerate(lists, first_user))
    (directory / name).write_text("\n".join(lines))
    return directory / name


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_adjacency(tmp_path_factory.mktemp("walks"), generate_walks()[:, :-1])


@pytest.fixture(scope="module")
def events(path):
    return recns.read(path, format="adjacency")


@pytest.fixture(scope="module")
def ordered_model(events):
    return recns.fit(events, **FIT_OPTIONS)


def get_recent_items(model, user, count):
    state = model.state
    items = state.get_histories_by_id(np.array([str(user)], object)).positives.items.values[:count]
    return state.events.item_ids.strings[items].tolist()


def test_order_improves_next_item_recall(path, events, ordered_model):
    next_items = pd.DataFrame({"user_id": range(400), "item_id": generate_walks()[:, -1]})
    unordered_model = recns.fit(
        recns.read(path, format="adjacency", time_col="none"), **FIT_OPTIONS
    )
    assert "oldest first" in events.origin
    assert ordered_model.evaluate(next_items, "recall@2")["recall@2"] > 0.8
    assert unordered_model.evaluate(next_items, "recall@2")["recall@2"] < 0.6


@pytest.mark.parametrize(
    "arrange", [sorted, set, lambda items: sorted(items, key=str, reverse=True)]
)
def test_sorted_items_are_not_chronological(tmp_path, arrange):
    lists = [arrange(items) for items in generate_walks().tolist()]
    assert not recns.read(write_adjacency(tmp_path, lists), format="adjacency").is_ordered


def test_two_files_are_not_ordered(path):
    assert not recns.read(path, format="adjacency", shown=path).is_ordered


def test_ordered_events_have_no_timestamp_column(events):
    assert list(events.to_frame()) == ["user_id", "item_id", "clicked"]
    assert not events.split()[0].is_ordered
    train, test = events.split(0.05, "last")
    assert train.is_ordered
    assert test.to_frame()["item_id"].astype(int).tolist() == generate_walks()[:, -2].tolist()


@pytest.mark.usefixtures("few_ranker_steps")
def test_update_appends_new_rows_in_their_order(ordered_model, tmp_path):
    ordered_model.save(tmp_path / "m")
    model = recns.load(tmp_path / "m")
    new_path = write_adjacency(tmp_path, [["c", "a", "b"]], first_user=7)
    assert get_recent_items(model.update(new_path, epochs=1), 7, 4) == [
        "b",
        "a",
        "c",
        str(generate_walks()[7, -2]),
    ]
    timed_rows = {"user_id": 7, "item_id": ["x", "y"], "timestamp": ["2026-03-02", "2026-03-01"]}
    assert get_recent_items(model.update(pd.DataFrame(timed_rows), epochs=1), 7, 2) == ["x", "y"]


@given(st.lists(st.integers(-1, 4)))
def test_group_positions_match_counting(users):
    expected = [users[:row].count(user) for row, user in enumerate(users)]
    assert get_group_positions(np.array(users, np.int32)).tolist() == expected


def test_update_keeps_a_deleted_users_later_events(ordered_model):
    rows = {"user_id": 7, "item_id": ["x", "y"], "timestamp": ["2020-03-01", "2099-03-01"]}
    assert get_recent_items(ordered_model.forget(7).update(pd.DataFrame(rows), epochs=1), 7, 9) == [
        "y"
    ]
