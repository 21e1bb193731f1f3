"""One log in many dialects, and in recns's own output files, reads back to the same events."""

import csv
import gzip
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

import recns
from recns.data.events import ANONYMOUS_USER, DISLIKE, IMPRESSION_ONLY, POSITIVE, RETURN
from recns.io.table_writer import write_table

OUTCOMES = {
    "impression": IMPRESSION_ONLY,
    "view": POSITIVE,
    "add_to_cart": POSITIVE,
    "dislike": DISLIKE,
}
HEADERS = [
    ("user_id", "item_id", "event", "rating", "timestamp"),
    ("Customer ID", "SKU", "Action", "Stars", "Order Date"),
    ("visitorId", "productId", "eventType", "rating", "createdAt"),
]
TIME_FORMATTERS = [
    lambda time: int(time.timestamp()),
    lambda time: int(time.timestamp()) * 1000,
    lambda time: time.timestamp() / 86400 + 25569,
    lambda time: time.astimezone(timezone(timedelta(hours=5.5))).isoformat(),
    lambda time: f"{time.astimezone(timezone(timedelta(hours=-3))):%Y-%m-%d %H:%M %z}",
    *(
        lambda time, pattern=pattern: time.strftime(pattern)
        for pattern in ("%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %b %Y %H:%M:%S", "%Y%m%d%H%M%S")
    ),
]


def generate_rows(rng):
    """Return (user, item, event type, rating, time) rows. The first fixes scale and date order."""
    start = datetime(2026, 3, 25, 9, 1, tzinfo=UTC)
    return [(1, "007", "view", 5.0, start)] + [
        (
            rng.choice([None, 2, 30, 2**40]),
            rng.choice(["007", "7", "café", 'a "b", c;d', "用户", "x|y"]),
            rng.choice(list(OUTCOMES)),
            rng.choice([None, 1.5, 4.0]),
            start + timedelta(minutes=rng.randrange(50_000)),
        )
        for _ in range(20)
    ]


def write_random_dialect(rows, directory, rng):
    format_time, change_case = rng.choice(TIME_FORMATTERS), rng.choice([str, str.upper])
    number_type, missing = rng.choice([int, float]), rng.choice([None, "NA", "null"])
    table = [
        (
            number_type(user) if user else missing,
            item,
            change_case(event_type),
            rating or missing,
            format_time(time),
        )
        for user, item, event_type, rating, time in rows
    ]
    header, order = rng.choice(HEADERS), rng.sample(range(5), 5)
    path = directory / rng.choice(["log.csv", "log.txt", "log.tsv.gz", "log.jsonl"])
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "wt", encoding=rng.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps({header[n]: row[n] for n in order}) + "\n" for row in table)
            return path
        ending, padding = rng.choice(["\n", "\r\n", "\r"]), rng.choice([[], [""]])
        file.write(rng.choice(["", "Export of March" + 2 * ending]))
        csv.writer(
            file,
            delimiter=rng.choice(",;\t|"),
            lineterminator=ending,
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        ).writerows([row[n] for n in order] + padding for row in [header, *table])
        file.write(rng.choice(["", ending]))
    return path


def list_events(events):
    return [
        (
            None
            if events.users[row] == ANONYMOUS_USER
            else events.user_ids.strings[events.users[row]],
            events.item_ids.strings[events.items[row]],
            events.event_type_names.strings[events.event_types[row]],
            None if np.isnan(events.ratings[row]) else events.ratings[row],
            events.timestamps[row],
            events.outcomes[row],
        )
        for row in range(len(events))
    ]


@pytest.mark.parametrize("seed", range(40))
def test_any_dialect_gives_the_same_events(seed, tmp_path):
    rng = random.Random(seed)
    rows = generate_rows(rng)
    assert list_events(recns.read(write_random_dialect(rows, tmp_path, rng))) == [
        (
            user and str(user),
            item,
            event_type,
            rating,
            time.timestamp(),
            DISLIKE if rating == 1.5 and OUTCOMES[event_type] == POSITIVE else OUTCOMES[event_type],
        )
        for user, item, event_type, rating, time in rows
    ]


@pytest.mark.parametrize("file_format", ["frame", "csv", "parquet", "xlsx"])
@pytest.mark.parametrize("ids", ["Int64", "string"])
def test_written_rows_read_back(file_format, ids, tmp_path):
    frame = pd.DataFrame(generate_rows(random.Random(0)), columns=HEADERS[0])
    frame["user_id"] = frame["user_id"].astype("Int64").astype(ids)
    options = {"shown_values": "view", "click_values": "dislike", "rating_top": 3}
    events, path = (
        recns.read(frame, **options).select_compact(slice(1, None)),
        tmp_path / f"log.{file_format}",
    )
    if file_format != "frame":
        write_table(path, events.iterate_batches(size=3))
    restored = recns.read(events.to_frame() if file_format == "frame" else path)
    assert list_events(restored) == list_events(events)
    assert restored.user_ids.is_integer == (ids == "Int64" and file_format in ("frame", "parquet"))


def test_no_cell_of_a_csv_file_is_a_formula(tmp_path, caplog):
    def write_item(item, name="lists.csv"):
        cells = {"item_id": item, "title": "=A1"}
        write_table(tmp_path / name, [{key: np.array([cells[key]], object) for key in cells}])
        return tmp_path / name

    assert write_item("-64").read_text().endswith('"-64","\'=A1"\n')
    assert not caplog.messages
    for item in ("-aB3_x-", "@handle", "+1 (555) 010-0000", "+k3/Zq9x+AbCdEfGh1w=="):
        assert f'"{item}"' in write_item(item).read_text()
        assert repr(item) in caplog.text
    for item in ("=1+1", "-2+3", "+SUM(A1)", "@a|b!c"):
        with pytest.raises(recns.RecnsError, match="would run as a formula"):
            write_item(item)
        assert pd.read_parquet(write_item(item, "lists.parquet")).item_id[0] == item


@pytest.mark.parametrize("file_format", ["frame", "csv", "parquet", "xlsx"])
@pytest.mark.parametrize("dropped", [[], ["event"], ["user_id"], ["event", "price", "order_id"]])
def test_sessions_orders_and_returns_read_back(file_format, dropped, tmp_path):
    frame = pd.DataFrame(
        {
            "user_id": ["u", None, "v", "u"],
            "item_id": ["a", "b", "a", "a"],
            "event": ["purchase", "view", "refund", "purchase"],
            "session_id": pd.array([5, 6, None, 5], "Int64"),
            "order_id": ["007", None, "C7", "007"],
            "quantity": [2, None, None, -0.5],
            "price": [0.1, None, 1250.99, 0.1],
        }
    )
    events, path = recns.read(frame.drop(columns=dropped)), tmp_path / f"log.{file_format}"
    assert events.outcomes[-1] == RETURN
    if file_format != "frame":
        write_table(path, events.iterate_batches(size=3))
    restored = recns.read(events.to_frame() if file_format == "frame" else path)
    assert restored.columns.keys() == events.columns.keys()
    for name, expected in events.columns.items():
        np.testing.assert_array_equal(restored.columns[name], expected, name)
    for name in ("user_ids", "session_ids", "order_ids"):
        assert getattr(restored, name).strings.tolist() == getattr(events, name).strings.tolist()
