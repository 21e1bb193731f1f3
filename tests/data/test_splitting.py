import numpy as np
import pandas as pd
import pytest
from helpers import log_of, rows_of
from hypothesis import given
from hypothesis import strategies as st

import recns
from recns import RecnsError
from recns.data.interactions import InteractionMatrix
from recns.data.timeline import Timeline
from recns.data.visitors import resolve_visitors

ROWS = st.lists(
    st.tuples(
        st.sampled_from("uvw"), st.sampled_from("abcdefgh"), st.integers(0, 1), st.integers(0, 9)
    ),
    max_size=40,
).map(lambda rows: [("u", "a", 1, 0), *rows])


def test_a_pair_clicked_in_any_row_is_a_click():
    matrix = InteractionMatrix.from_events(
        log_of(("u", "a", 1), ("u", "b", 0), ("u", "a", 0), ("v", "c", 0))
    )
    assert matrix.exposures.toarray().tolist() == [[0, 1, 0], [0, 0, 1]]
    assert list(matrix.catalogue.strings) == ["a"]
    assert matrix.user_degrees.tolist() == [1, 0]


@given(ROWS, st.sampled_from(["last", "random", "time"]), st.integers(0, 99))
def test_properties_of_every_split(rows, by, seed):
    train, test = map(rows_of, log_of(*rows).split(0.4, by, seed=seed))
    assert sorted(train + test) == sorted(rows)
    assert rows_of(log_of(*rows[::-1]).split(0.4, by, seed=seed)[1]) == test
    if by != "time":
        assert {row[0] for row in rows if row[2]} == {row[0] for row in train if row[2]}
    if by == "random":
        assert not {row[:2] for row in train} & {row[:2] for row in test}
    else:
        assert all(
            kept[3] <= held[3]
            for kept in train
            for held in test
            if by == "time" or kept[0] == held[0]
        )


@pytest.mark.parametrize("by", ["last", "random", "time"])
def test_fraction_applies_to_positives_and_impressions(by):
    rows = [
        (user, item, (item + user) % 2, item + user / 1000)
        for user in range(400)
        for item in range(14)
    ]
    _, test = log_of(*rows).split(0.25, by)
    exposures, clicks = np.bincount(test.clicked) / 2800
    assert clicks == pytest.approx(0.25, abs=0.01)
    assert 0.22 < exposures < 0.33  # "last" also takes those just before the first held-out click


def test_a_held_out_clicks_own_impression_goes_with_it():
    rows = [
        ("u", item, clicked, 10 * index + clicked)
        for index, item in enumerate("abcd")
        for clicked in (0, 1)
    ]
    assert rows_of(log_of(*rows).split(0.25)[1]) == [("u", "d", 0, 30), ("u", "d", 1, 31)]


def test_events_are_split_before_aggregation():
    train, test = log_of(
        ("u", "a", 1, 1), ("u", "b", 0, 2), ("u", "c", 1, 3), ("u", "b", 1, 9)
    ).split(cut=5)
    assert InteractionMatrix.from_events(train).exposures.nnz == 1
    assert rows_of(test) == [("u", "b", 1, 9)]


@pytest.mark.parametrize(
    "cut",
    [
        "2026-03-01",
        "20260301",
        "2026-03-01T02:00+0200",
        np.datetime64("2026-03-01"),
        np.datetime64("2026-03-01T00:00:00.000000000"),
        1772323200,
        "1772323200000",
    ],
)
def test_a_cut_is_a_number_or_a_time(cut):
    log = log_of(("u", "a", 1, "2026-03-01 00:00:00"), ("u", "b", 1, "2026-03-01 00:00:01"))
    assert [row[1] for row in rows_of(log.split(cut=cut)[1])] == ["b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "last"}, "needs times"),
        ({"fraction": 1}, "between 0 and 1"),
        ({"by": "hash"}, "Unknown split"),
        ({"by": "random", "cut": 3}, "A cut belongs"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(RecnsError, match=message):
        log_of(("u", "a")).split(**options)


def test_a_cut_outside_the_log_is_refused():
    spreadsheet_days = log_of(("u", "a", 1, 46095.4), ("u", "b", 1, 46096))
    with pytest.raises(RecnsError, match="one side without clicks"):
        spreadsheet_days.split(cut="2026-03-15")


def test_outlier_timestamp_does_not_move_the_cutoff():
    rows = [("u", f"i{n}", 1, 1772323200 + n) for n in range(100)]
    for outlier in (0, 4070908800):
        test = log_of(*rows, ("u", "wild", 1, outlier)).split(0.2, "time")[1]
        assert len(test) == 20


@pytest.mark.parametrize(
    ("start", "user_offset", "expected"), [(1772323200, 0, "time"), (0, 5, "time"), (0, 0, "last")]
)
def test_auto_splits_a_shared_clock_by_time(start, user_offset, expected):
    rows = [(user, n, 1, start + user * user_offset + n) for user in range(20) for n in range(8)]
    events = log_of(*rows)
    assert events.split()[1].origin == events.split(by=expected)[1].origin
    assert (Timeline.from_events(events).kind == "clock") == (expected == "time")


@pytest.mark.parametrize("group_column", ["session_id", "order_id"])
@pytest.mark.parametrize("by", ["auto", "last", "random"])
def test_anonymous_sessions_and_orders_are_split_like_users(group_column, by):
    rows = [(None, f"g{group}", item, item) for group in range(20) for item in range(4)]
    frame = pd.DataFrame(rows, columns=["user_id", group_column, "item_id", "timestamp"])
    test = recns.read(frame).split(0.25, by)[1].to_frame()
    assert test[group_column].value_counts().tolist() == [1] * 20
    assert (test["item_id"] == 3).all() == (by != "random")


def test_rows_before_a_login_are_split_with_their_user():
    rows = [("u", "s1", "a", 0), ("u", "s1", "b", 1), (None, "s2", "c", 2), ("u", "s2", "d", 3)]
    events = recns.read(pd.DataFrame(rows, columns=["user_id", "session_id", "item_id", "time"]))
    for log in (events, resolve_visitors(events)):
        assert sorted(log.split(0.5, "last")[1].to_frame()["item_id"]) == ["c", "d"]
