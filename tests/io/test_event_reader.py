"""Every format and dialect of a log gives the same events as a canonical CSV file."""

import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from helpers import rows_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import recns
from recns.io import event_builder

CANONICAL = "user_id,item_id,clicked\nu1,a,1\nu1,b,0\nu2,b,1\n"
ROWS = [("u1", "a", 1), ("u1", "b", 0), ("u2", "b", 1)]
CLICKS = [row for row in ROWS if row[2]]
FRAME = pd.DataFrame(ROWS, columns=["user_id", "item_id", "clicked"])


@pytest.fixture
def read_rows(tmp_path):
    def write_and_read(content, name="log.csv", **options):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return rows_of(recns.read(tmp_path / name, **options))

    return write_and_read


DIALECTS = {
    "semicolons": CANONICAL.replace(",", ";"),
    "tabs": CANONICAL.replace(",", "\t"),
    "pipes": CANONICAL.replace(",", "|"),
    "bom": "\ufeff" + CANONICAL,
    "crlf": CANONICAL.replace("\n", "\r\n"),
    "mixed line ends": CANONICAL.replace("\n", "\r\n", 2),
    "no last line end": CANONICAL.strip(),
    "quotes": '"user_id","item_id","clicked"\n"u1","a","1"\n"u1","b","0"\n"u2","b","1"\n',
    "spaces": CANONICAL.replace(",", " ,  ").replace("\n", " \n"),
    "spaces and quotes": 'user_id, item_id, clicked\nu1, "a", 1\nu1, "b", 0\nu2, "b", 1\n',
    "empty rows": "\n\n" + CANONICAL.replace("\n", "\n\n,,\n  \n"),
    "title": 'Clicks, 5" screens, March\n\n' + CANONICAL,
    "quoted title over two lines": '"Clicks,\nMarch",,\n' + CANONICAL,
    "separator hint": "sep=;\n" + CANONICAL.replace(",", ";"),
    "trailing separator": CANONICAL.replace("\n", ",\n"),
    "trailing in rows": CANONICAL.replace("1\n", "1,\n").replace("0\n", "0,\n"),
    "trailing in header": CANONICAL.replace("\n", ",\n", 1),
    "repeated header": CANONICAL.replace("u2", "user_id,item_id,clicked\nu2"),
    "order and extras": 'note,label,Item ID,,userId\n"x,\ny",1,a,0,u1\n,0,b,1,u1\n"""",1,b,2,u2\n',
    "floats": "customer_id,product_id,is_click\nu1,a,1.0\nu1,b,0.0\nu2,b,1\n",
    "decimal commas": "USER;ITEM;CLICK\nu1;a;1,0\nu1;b;0,0\nu2;b;1,00\n",
    "exponents": "user,item,click\nu1,a,1E+00\nu1,b,0E+00\nu2,b,1\n",
    "booleans": "User ID,video_id,clicked\nu1,a,TRUE\nu1,b,false\nu2,b,Yes\n",
    "words": "user,item,label\nu1,a,click\nu1,b,impression\nu2,b,Click\n",
    "unnamed last column": "user,item,clicked\nu1,a,1,x\nu1,b,0,\nu2,b,1,y\n",
    "row numbers of R": '"user","item","clicked"\n"1","u1","a",1\n"2","u1","b",0\n"3","u2","b",1\n',
    "prose over lines": CANONICAL.replace("\n", ",note\n").replace(
        "note\nu2", '"Ok\na, b, c, d"\nu2'
    ),
    "counts": "user,item,impressions,clicks\nu1,a,9,3\nu1,b,4,0\nu2,b,1,1\n",
    "recbole": "user_id:token\titem_id:token\tlabel:float\nu1\ta\t1\nu1\tb\t0\nu2\tb\t1\n",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects(read_rows, dialect):
    assert read_rows(DIALECTS[dialect]) == ROWS


@pytest.mark.parametrize(
    "name", ["log.tsv.gz", "log.txt", "log[1].csv", 'it\'s "a"; DROP --.csv', "LOG.CSV"]
)
def test_file_names(read_rows, name):
    assert read_rows(CANONICAL, name) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings(read_rows, encoding):
    assert read_rows(CANONICAL.replace("u2", "ü€").encode(encoding), encoding=encoding)[-1] == (
        "ü€",
        "b",
        1,
    )
    assert read_rows(CANONICAL.replace("u2", "ü€"), encoding=encoding)[-1] == ("ü€", "b", 1)


def test_named_columns_stay_text(read_rows):
    text = CANONICAL.replace("user_id,item_id,clicked", '"who""; DROP TABLE x; --",what\'s,hit')
    assert (
        read_rows(text, user_col='who"; DROP TABLE x; --', item_col="what's", clicked_col="hit")
        == ROWS
    )


def test_custom_label_values(read_rows):
    text = "user,item,action\nu1,a,buy\nu1,b,view\nu2,b,click\n"
    assert [row[:3] for row in read_rows(text, click_values="buy", shown_values=["view"])] == ROWS


@pytest.mark.parametrize(
    "times",
    [
        ("1773500400", "1767312000"),
        ("1773500400000", "1767312000000"),
        ("2026-03-14T15:00:00Z", "2026-01-02"),
        ("2026-03-14 16:00:00+01:00", "2026-01-02 00:00"),
        ("2026/03/14 15:00", "2026/1/2"),
        ("14/03/2026 15:00:00", "02/01/2026 00:00:00"),
        ("14.03.26 15:00", "2.1.26"),
        ("3/14/2026 3:00:00 PM", "1/2/2026 12:00:00 AM"),
        ("14-Mar-2026 15:00", "2 January 2026"),
        ("2026-03-14 15", "2026-01-02T00"),
        ("2026-03-14 17:00:00 +0200", "2026-01-01T18:30-0530"),
        ("2026-03-14 08:00:00 PDT", "2026-01-02 01:00:00 Europe/Paris"),
        ("14/03/2026 16:00 CET", "02/01/2026 01:00 GMT+1"),
        ("20260314150000", "20260102000000"),
        ("2026031415", "2026010200"),
        ("46095,625", "46024"),
        ("639090972000000000", "639029088000000000"),
        ("134179740000000000", "134117856000000000"),
        ("Mar 14, 2026 3:00 PM", "January 2, 2026"),
    ],
)
def test_times(read_rows, times):
    text = "user;item;time\nu;a;{}\nu;b;{}\n".format(*times)
    assert [row[3] for row in read_rows(text)] == [1773500400, 1767312000]


def test_date_order_comes_from_any_row_or_the_option(read_rows, monkeypatch):
    monkeypatch.setattr(event_builder, "BATCH_ROWS", 1)
    text = "user,item,date\nu,a,02/01/2026\n"
    assert (
        read_rows(text + "u,b,14/03/2026\n")[0][3]
        == read_rows(text, date_order="day-first")[0][3]
        == 1767312000
    )
    assert read_rows(text, date_order="month-first")[0][3] == 1769904000


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("date,time", "2026-03-14,1500", {}),
        ("Order Time,Order Date", "3:00 PM,03142026", {}),
        ("a,b", "20260314,15:00", {"time_col": "a,b"}),
        ("when,release_date", "2026-03-14 15:00,1999-01-01", {}),
        ("reviewTime,unixReviewTime", "2026-03-14,1773500400", {}),
        ("seenAtTime,order_no", "1773500400000,1234567890", {}),
        ("date", "20526.625", {}),
        ("timestamp", "20526.625", {"time_unit": "days"}),
        ("date", "26/03/14 15:00", {"date_order": "year-first"}),
    ],
)
def test_times_under_other_names(read_rows, header, cells, options):
    assert read_rows(f"user,item,{header}\nu,a,{cells}\n", **options)[0][3] == 1773500400


def test_duration_is_not_a_time_of_day(read_rows):
    assert read_rows("user,item,date,dwell_time\nu,a,2026-01-02,03:25\n")[0][3] == 1767312000


def test_a_column_has_one_unit(read_rows):
    text = "user,item,time\nu,a,99999999000\nu,b,100000001000\nu,c,100000002000\n"
    assert [row[3] for row in read_rows(text)] == [99999999, 100000001, 100000002]


def test_a_date_and_a_time_of_day(read_rows):
    assert read_rows("user,item,date,time\nu,a,2026-03-14,15:00:00\n")[0][3] == 1773500400


@pytest.mark.parametrize(
    "lists",
    [
        ("a b", "a", "b", "b"),
        ('"a,b"', "a", "b", "b"),
        ("\"['a', 'b']\"", "['a']", "['b']", "['b']"),
    ],
)
@pytest.mark.parametrize("shown", ["shown_items", "items"])
def test_list_columns(read_rows, lists, shown):
    text = f"user_id,{shown},clicked_items" + "\nu1,{},{}\nu2,{},{}\nu3,,\n".format(*lists)
    assert read_rows(text) == sorted([*ROWS, ("u1", "a", 0), ("u2", "b", 0)])


def test_impressions_in_a_second_file(read_rows, tmp_path):
    (tmp_path / "shown.csv").write_text("item_id;user_id\nb;u1\n")
    assert read_rows("user_id,item_id\nu1,a\nu2,b\n", shown=tmp_path / "shown.csv") == ROWS


def test_json_lines_keep_their_ids(read_rows):
    assert read_rows(FRAME.to_json(orient="records", lines=True), "log.jsonl.gz") == ROWS
    ids = [("2026-01-01", 7), ("2026-01-02", "007"), ("2026-01-03", 2**53 + 1)]
    text = "\n".join(json.dumps({"user": user, "item": item}) for user, item in ids)
    assert read_rows(text, "log.jsonl") == [(user, str(item), 1) for user, item in ids]


def build_workbook(*sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 1, row)
    return file.getvalue()


def test_workbooks(read_rows):
    timestamp = datetime.datetime(2026, 3, 14, 15)
    rows = [
        ["March"],
        [],
        ["User", "Item", "Clicked", "Time"],
        [7, "007", True, timestamp],
        [],
        [8, 7, 0, timestamp],
    ]
    expected = [("7", "007", 1, 1773500400), ("8", "7", 0, 1773500400)]
    assert read_rows(build_workbook([["notes"]], rows), "log.xlsx") == expected
    assert read_rows(build_workbook(rows[:4], rows), "log.xlsx", sheet="Sheet2") == expected


def test_globs_and_partitioned_directories(tmp_path):
    FRAME[:2].to_csv(tmp_path / "part-1.csv", index=False)
    FRAME.iloc[2:, ::-1].to_csv(tmp_path / "part-2.csv", index=False, sep=";")
    assert rows_of(recns.read(tmp_path / "part-*.csv")) == ROWS
    FRAME.replace({"u1": "007", "u2": "7"}).to_parquet(
        tmp_path / "it's", partition_cols=["user_id", "clicked"]
    )
    assert rows_of(recns.read(tmp_path / "it's")) == [
        ("007", "a", 1),
        ("007", "b", 0),
        ("7", "b", 1),
    ]


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype("category"),
        FRAME.astype(object),
        FRAME.set_index(["user_id", "item_id"]),
        FRAME.astype({"clicked": bool}),
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).cast({"item_id": pl.Categorical}),
        pa.table(FRAME),
    ],
)
def test_frames(frame):
    assert rows_of(recns.read(frame)) == ROWS


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([7, 2**53 + 1], None),
        ([7.0, 8.0], [7, 8]),
        (["7.000000000", "8.000000000"], ["7", "8"]),
        ([" a", "a"], None),
        ([7, "007"], ["007", "7"]),
        (np.array([1, 2**64 - 1], np.uint64), None),
    ],
)
def test_frame_ids_keep_their_type(ids, expected):
    events = recns.read(pd.DataFrame({"user_id": ids, "item_id": "a"}))
    assert [row[0] for row in rows_of(events)] == (expected or list(ids))


def test_sparse_matrices():
    matrix = sparse.csr_matrix(([3, -1, 0, 1], ([0, 0, 1, 2], [0, 1, 1, 5])))
    assert rows_of(recns.read(matrix)) == [(0, 0, 1), (0, 1, 0), (2, 5, 1)]


def test_adjacency_lists(read_rows):
    assert read_rows("0 1 2\n1 \n\n", "train.txt") == [("0", "1", 1), ("0", "2", 1)]
    assert read_rows("u1\ta  a\nu2 b b", format="adjacency") == sorted(CLICKS * 2)


def test_recns_authors_directory(tmp_path):
    (tmp_path / "train.txt").write_text("u1 a\nu2 b\n")
    (tmp_path / "train_exposed.txt").write_text("u1 b\nu2\n")
    assert rows_of(recns.read(tmp_path)) == ROWS


def test_mind(read_rows):
    text = (
        "1\tU1\t11/15/2019 8:55:22 AM\tN9 N1\tN2-1 N3-0\n"
        "2\tU1\t11/15/2019 8:55:23 AM\tN9 N1\tN4-0\n"
        "3\tU2\t1/2/2019 1:00:00 PM\t\tN1-1\n"
    )
    assert read_rows(text, "behaviors.tsv", format="mind") == [
        ("U1", "N1", 1, 1573808121),
        ("U1", "N2", 1, 1573808122),
        ("U1", "N3", 0, 1573808122),
        ("U1", "N4", 0, 1573808123),
        ("U1", "N9", 1, 1573808120),
        ("U2", "N1", 1, 1546434000),
    ]


def test_ebnerd(tmp_path):
    columns = {
        "article_id": [99],
        "user_id": [5],
        "impression_time": [datetime.datetime(2026, 3, 14, 15)],
        "article_ids_inview": [[1, 2]],
        "article_ids_clicked": [[2]],
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "behaviors.parquet")
    expected = [(5, 1, 0, 1773500400), (5, 2, 0, 1773500400), (5, 2, 1, 1773500400)]
    assert rows_of(recns.read(tmp_path / "behaviors.parquet")) == expected

    earlier = [datetime.datetime(2026, 3, 14, hour) for hour in (13, 14)]
    history = {"user_id": [5], "impression_time_fixed": [earlier], "article_id_fixed": [[8, 7]]}
    pl.DataFrame(history).write_parquet(tmp_path / "history.parquet")
    assert rows_of(recns.read(tmp_path)) == [
        *expected,
        (5, 7, 1, 1773496800),
        (5, 8, 1, 1773493200),
    ]
    assert "Skipped history.parquet" in recns.read(tmp_path / "behaviors.parquet").origin


def test_only_directories_below_the_path_are_columns(tmp_path):
    directory = tmp_path / "user_id=5" / "log"
    for name, part in (("clicked=1/a.pq", FRAME[::2]), ("clicked=0/b.PARQUET", FRAME[1:2])):
        (directory / name).parent.mkdir(parents=True)
        part.drop(columns="clicked").to_parquet(directory / name)
    assert rows_of(recns.read(directory)) == rows_of(recns.read(directory / "*" / "*")) == ROWS


def test_nested_json(read_rows):
    rows = ({"user": {"id": u}, "item_id": i, "data": {"clicked": bool(c)}} for u, i, c in ROWS)
    assert read_rows("\n".join(map(json.dumps, rows)), "log.jsonl") == ROWS


def test_origin_accounts_for_every_line(tmp_path):
    (tmp_path / "log.csv").write_text("Export\nuser,items,note\nu,a b,x\n,,\nv,,x\nnull,a,x\n,b,x")
    assert recns.read(tmp_path / "log.csv").origin.partition(": ")[2] == (
        "4 rows (4 positives), 1 user, 2 items, 2 anonymous rows, no times. "
        "Columns: users 'user'; items 'items'; unused 'note'. "
        "Rows skipped with no item: 1. Rows skipped with no data or a repeated header: 1. "
        "Lines skipped above the header: 1. "
        "The last line has no line ending: check that the file is complete. "
        "Anonymous user ids (--literal-ids): 'null'."
    )


def test_kuairand(read_rows):
    text = "user_id,video_id,date,hourmin,time_ms,is_click,is_like\n"
    text += "0,4,20260314,1500,1773500400000,0,1\n"
    assert read_rows(text) == [("0", "4", 0, 1773500400)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("userId,movieId,rating,timestamp\n1,01,4.5,10\n1,2,2,11\n", {}),
        ("1::01::4.5::10\n1::2::2::11\n", {"name": "ratings.dat"}),
        ("1\t01\t4.5\t10\n1\t2\t2\t11\n", {"format": "movielens"}),
        ("1 01 4.5 10\n1 2 2 11\n", {"columns": "user,item,rating,time"}),
    ],
)
def test_ratings(read_rows, text, options):
    first = "1", "01", 1, 10, 0, 4.5
    assert read_rows(text, **options) == [first, ("1", "2", 1, 11, 0, 2)]
    assert read_rows(text, min_rating=4.5, **options) == [first, ("1", "2", 0, 11, 1, 2)]


LATE_ZERO = "user,item,hit\n" + "u,a,1\n" * 500 + "u,b,0\n"
INVALID_LOGS = [
    (
        "user_id,customer_id,item_id\n1,2,3\n",
        "'user_id', 'customer_id' could each be the user.*--user-col",
    ),
    ("user_id,item_id,product_id\n1,2,3\n", "could each be the item.*--item-col"),
    (
        "user_id,item_id,label,is_click\n1,2,0,1\n",
        "could each be the clicked column.*--clicked-col",
    ),
    (
        "user,item,hit\nu,a,1\nu,b,0\n",
        "'hit' holds '0', '1'.*--clicked-col 'hit'.*--clicked-col none",
    ),
    ("user,item,y\nu,a,1\nu,b,-1\n", "'y' holds"),
    ("user,item,click_time\nu,a,1773500400\nu,b,0\n", "'click_time' is empty or 0"),
    ("user,item,clicked_at\nu,a,2026-03-14\nu,b,\n", "'clicked_at' is empty or 0"),
    (LATE_ZERO, "'hit' holds"),
    ("user,item,kind\nu,a,impression\nu,b,purchase\n", "'kind' holds"),
    ("user,item,kind\nu,a,view\nu,b,click\n", "'kind': 'view' beside clicks"),
    ("user,item,event\nu,a,click\nu,b,view\n", "row 2, column 'event': 'view'.*--shown-values"),
    ("user,item,label\nu,a,1\nu,b,-1\n", "row 2, column 'label': '-1'"),
    ("user,item,label\nu,a,1\nu,b,\n", "row 2, column 'label': ''"),
    ("user,item\nu,a\nu, \n", "row 2, column 'item': the id is empty"),
    ("user,item\nu,a\nu," + "x" * 2000, "row 2, column 'item': the id has more than 1024 bytes"),
    ("user,item,time\nu,a,01/02/2026\n", "row 1, column 'time': '01/02/2026'.*--date-order"),
    ("user,item,time\nu,a,13/02/2026\nu,a,02/13/2026\n", "column 'time'.*not a time"),
    ("user,item,time\nu,a,5\nu,a,\n", "row 2, column 'time'.*--time-col none"),
    (CANONICAL.replace("u2", "ü").encode("cp1252"), "--encoding"),
    (CANONICAL.encode("utf-16"), "--encoding"),
    (CANONICAL.encode("utf-16-le"), "--encoding"),
    ("user,item,time\nu,a,25/12/30\nu,a,26/01/02\n", "day-first or year-first.*--date-order"),
    ("user,item,time\nu,a,2026-06-01 10:00:00 BST\n", "BST' is not a time"),
    ("user,item,time\nu,a,1773500400\nu,a,1773500400000\n", "mix units"),
    ("user,item,time\nu,a,1.7735E+12\n", "rounded the timestamps"),
    ("user,item,date,time\nu,a,2026-01-01,815\n", "'date', 'time' could each be the time"),
    ("user,item,paid,sent\nu,a,2026-01-01,2026-01-02\n", "'paid', 'sent' could each be the time"),
    ("user,item,date\nu,a,2026-03-14\nu,a,46095\n", "row 2.*'46095' is not a time"),
    ("user,item,date\n" + "u,a,20260314\n" * 200 + "u,a,20261399\n", "row 201.*not a time"),
    ("user,item,moment\nu,a,1773500400\n", "'moment' could hold timestamps"),
    ("user,item,time\nu,a,1773500400\nu,a,1773500401\nu,a,17735", "truncated in its last cell"),
    ("user,item\nu,4.00638E+12\n", "rounded numbers"),
    ("order_id,buyer_id,item\n1,2,3\n", "recognized as the user.*--user-col"),
    ("user,item,price\nu,a,3\nu,b,free\n", "row 2, column 'price': 'free'.*--price-col none"),
    ("user;item;qty\nu;a;7\nu;b;1.200\n", "thousands or decimals.*--decimal"),
    ('user,item,price\nu,a,"1,250"\n', "thousands or decimals.*--decimal"),
    ("user,item,state\n" + "u,a,paid\n" * 300 + "u,b,impression\n", "'state' holds"),
    ('user,note,item\nu,"5 inch,a\nv,x,b\nw,7",c\n', "stray quote in column 'note'.*3 rows"),
    ("user,item,status\nu,a,paid\nu,b,refunded\n", "'status' holds"),
    ("user,item,minutes_played\nu,a,12\nu,b,0\n", "'minutes_played' is 0"),
    ("", "is empty"),
    ("user_id,item_id\n", "no rows"),
    (CANONICAL + "u3,", "line 5.*truncated"),
    (CANONICAL + 'u3,"b,1\nu4,b,1\n', "line 5"),
    (CANONICAL + "u3,a,b,1\n", "line 5: too many columns"),
    (CANONICAL.replace(",", " "), "'user_id item_id clicked'.*--separator"),
    ("1::2::5::10\n", "--format adjacency, mind or movielens"),
    ("1\tU1\t11/15/2019 8:55:22 AM\tN1\tN2-1\n", "--format adjacency, mind or movielens"),
]


@pytest.mark.parametrize(("text", "message"), INVALID_LOGS, ids=range(len(INVALID_LOGS)))
def test_errors_name_file_location_and_remedy(read_rows, text, message):
    with pytest.raises(recns.RecnsError, match=f"log.csv.*{message}|{message}.*log.csv"):
        read_rows(text)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.txt", "1 2 5\n1 3 4\n", "--columns"),
        ("log.txt", "user_id item_id\n1 2\n", "--separator"),
        ("log.txt", "u1\tred kettle\t5\nu2\tmug\t4\n", "--columns"),
        ("log.txt", "u1 The Matrix\nu2 Up\n", "--columns"),
        ("log.json", FRAME.to_json(), "orient='records'"),
        ("log.json", '{"user": 1, "clicked_items": [{"id": 2}]}', "lists of records"),
        ("log.json", '{"user": 1, "items": [12, 1.5]}', "fractions"),
        ("log.zip", b"PK", "Extract it"),
        ("log.csv.xz", b"user,item", "corrupt"),
        ("log.parquet", FRAME.to_parquet()[:-9], "truncated"),
        ("log.jsonl", '{"user": 1, "item": 2}\n{"user": 1, "it', "truncated"),
        ("log.jsonl", "", "is empty"),
        ("log.xlsx", build_workbook([["user", "item"], [1, 2]])[:-40], "truncated"),
        ("log.xlsx", build_workbook(*[[["user", "item"], [1, 2]]] * 2), "--sheet"),
        ("log.xlsx", build_workbook([["user", "item"], [2**53 + 1, 2]]), "rounded"),
    ],
    ids=range(15),
)
def test_errors_of_other_formats(read_rows, name, content, message):
    with pytest.raises(recns.RecnsError, match=f"{name}.*{message}"):
        read_rows(content, name)


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz", "zst"])
def test_complete_and_truncated_compressed_files(tmp_path, compression):
    path, text = tmp_path / f"log.csv.{compression}", CANONICAL.encode()
    compressor = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": pa.Codec("zstd")}[compression]
    path.write_bytes(compressor.compress(text))
    assert rows_of(recns.read(path)) == ROWS
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(recns.RecnsError, match="truncated"):
        recns.read(path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"item": [1.0, None], "user": [1, 2]}), "the id is empty"),
        (pd.DataFrame({"user": [1.5], "item": [1]}), "fractions or rounded"),
        (pd.DataFrame({"user": [2.0**53], "item": [1]}), "fractions or rounded"),
        (pd.DataFrame({"item": [1, "a", pd.NA], "user": 1}), "row 3.*the id is empty"),
        (FRAME[:0], "no rows"),
        (pd.DataFrame({"user": [1], "items": [[5, 6]], "picked": [[5]]}), "--clicked-col 'picked'"),
        (pd.DataFrame({"user": [1], "shown": [[0, 1, 2]], "clicks": [[1, 0, 0]]}), "holds labels"),
        (pd.DataFrame({"user": [1], "shown": ["5 6"], "clicked": [1]}), "holds labels"),
        (FRAME.assign(half=np.float16(3)), "Cannot read the frame"),
        ([1, 2], "Cannot read a list"),
        ("nowhere.csv", "no file nowhere.csv"),
    ],
)
def test_errors_of_other_sources(source, message):
    with pytest.raises(recns.RecnsError, match=message):
        recns.read(source)


def test_too_many_rows_are_refused(read_rows, monkeypatch):
    monkeypatch.setattr(event_builder, "MAX_ROWS", 2)
    with pytest.raises(recns.RecnsError, match="more than 2 rows"):
        read_rows(CANONICAL)


IDS = st.sampled_from(["007", "7", "1e3", "用户", "#1"]) | st.text(
    "ab,;|\t\"'\n =", min_size=1
).map(lambda text: f"x{text}x")


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(IDS, IDS, st.integers(0, 1)), min_size=1, max_size=12),
    order=st.permutations(range(4)),
    names=st.sampled_from(
        [("user_id", "item_id", "clicked"), ("Customer ID", "productId", "LABEL")]
    ),
    labels=st.sampled_from([("0", "1"), ("0.0", "1.0"), ("no", "yes"), ("impression", "click")]),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
    preamble=st.sampled_from(["", "\ufeff", "Export\n\n"]),
    ending=st.sampled_from([[], [""]]),
)
def test_random_logs_in_random_dialects(
    tmp_path_factory, rows, order, names, labels, dialect, preamble, ending
):
    table = [
        (*names, "note"),
        *((user, item, labels[clicked], "x") for user, item, clicked in rows),
    ]
    path = tmp_path_factory.mktemp("dialect") / "log.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(preamble)
        csv.writer(file, **dialect).writerows([row[n] for n in order] + ending for row in table)
    assert rows_of(recns.read(path)) == sorted(rows)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('user\titem\nu\t"Heroes" live\n', {}, '"Heroes" live'),
        ('user\titem\nu\t"a ""b"" c"\n', {}, 'a "b" c'),
        ('"user";"item"\n"u";"a \\"b\\" c"\n', {}, 'a "b" c'),
        ("'user','item'\n'u','a,b'\n", {"quote": "single"}, "a,b"),
        ('user,item\nu,"a"\n', {"quote": "none"}, '"a"'),
        ("user,items\nu,a b/a b\n", {"list_separator": "/"}, "a b"),
    ],
)
def test_quote_character_and_list_separator(read_rows, text, options, expected):
    assert read_rows(text, **options)[0][1] == expected


def test_decimal_ids():
    users = pa.array([decimal.Decimal(5), decimal.Decimal(60)], pa.decimal128(38, 9))
    events = recns.read(pa.table({"user_id": users, "item_id": ["a", "b"]}))
    assert rows_of(events) == [(5, "a", 1), (60, "b", 1)]


@pytest.mark.parametrize("frequency", ["D", "M", "h"])
def test_pandas_periods(tmp_path, frequency):
    frame = FRAME.assign(time=pd.period_range("2026-03-01", periods=3, freq=frequency))
    frame.to_parquet(tmp_path / "log.parquet")
    expected = [period.start_time.timestamp() for period in frame.time]
    for source in (frame, tmp_path / "log.parquet"):
        assert recns.read(source).timestamps.tolist() == expected


def test_merged_cells_apply_to_all_their_rows(read_rows):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["user", "item", "clicked"])
        sheet.merge_range(3, 1, 4, 1, "u1")
        sheet.write(5, 1, "u2")
        for row_index, row in enumerate(ROWS, 3):
            sheet.write_row(row_index, 2, row[1:])
    assert read_rows(file.getvalue(), "log.xlsx") == ROWS


def test_delta_table_gives_only_its_current_files(tmp_path):
    def write_commit(version, *actions):
        path = tmp_path / "_delta_log" / f"{version:020}.json"
        path.write_text("".join(json.dumps(action) + "\n" for action in actions))
        return path

    (tmp_path / "_delta_log").mkdir()
    for name, part in (("old", FRAME), ("kept", FRAME[:1]), ("new one", FRAME[1:])):
        part.to_parquet(tmp_path / f"{name}.parquet")
    initial = [{"add": {"path": "old.parquet"}}, {"add": {"path": "kept.parquet"}}]
    first_commit = write_commit(0, *initial)
    write_commit(1, {"add": {"path": "new%20one.parquet"}}, {"remove": {"path": "old.parquet"}})
    assert rows_of(recns.read(tmp_path)) == rows_of(recns.read(tmp_path / "*.parquet")) == ROWS
    first_commit.unlink()
    with pytest.raises(recns.RecnsError, match="plain Parquet"):
        recns.read(tmp_path)
    pl.DataFrame(initial).write_parquet(first_commit.with_suffix(".checkpoint.parquet"))
    assert rows_of(recns.read(tmp_path)) == ROWS
    write_commit(2, {"add": {"path": "kept.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(recns.RecnsError, match="plain Parquet"):
        recns.read(tmp_path)


def test_nested_item_attributes_get_no_event_role(read_rows):
    product = {"id": "a", "rating": 1, "created_at": "2020-01-01"}
    row = {"user": "u", "product": product, "happened": "2026-01-02"}
    assert read_rows(json.dumps(row), "log.jsonl") == [("u", "a", 1, 1767312000)]


def test_ga4_export(read_rows):
    def build_event(name, *items):
        records = [{"item_id": item, "price": 2.5, "quantity": 1} for item in items]
        header = {"event_date": "20260314", "event_timestamp": 1773500400000000, "user_id": None}
        return json.dumps(header | {"event_name": name, "user_pseudo_id": "9.1", "items": records})

    rows = [("session_start",), ("view_item_list", "a", "(not set)"), ("purchase", "b", "c")]
    actual = read_rows("\n".join(build_event(*row) for row in rows), "log.jsonl")
    assert actual == [
        ("9.1", "a", 0, 1773500400, 0, "view_item_list", 1, 2.5),
        ("9.1", "b", 1, 1773500400, 0, "purchase", 1, 2.5),
        ("9.1", "c", 1, 1773500400, 0, "purchase", 1, 2.5),
    ]


def test_shopify_export(read_rows):
    text = (
        "Name,Email,Financial Status,Paid at,Accepts Marketing,Created at,Lineitem quantity,"
        "Lineitem name,Lineitem price,Lineitem sku\n"
        "#1,a@x.org,paid,2026-03-15,yes,2026-03-14 10:00:00 -0500,2,Mug,4.50,M\n"
        "#1,a@x.org,,,,2026-03-14 10:00:00 -0500,1,Tip,1.00,\n"
        "#2,b@x.org,refunded,2026-03-15,no,2026-03-14 10:00:00 -0500,1,Mug,4.50,M\n"
        "#2,b@x.org,,,,2026-03-14 10:00:00 -0500,3,Pot,9.00,P\n"
    )
    assert read_rows(text) == [
        ("a@x.org", "M", 1, 1773500400, 0, "#1", 2, 4.5),
        ("b@x.org", "M", 0, 1773500400, 1, "#2", 1, 4.5),
        ("b@x.org", "P", 0, 1773500400, 1, "#2", 3, 9),
    ]


@pytest.mark.parametrize(
    ("header", "options", "field"),
    [
        ("session_id", {}, "session"),
        ("InvoiceNo", {}, "order"),
        ("trip", {"session_col": "trip"}, "session"),
    ],
)
def test_log_without_users_is_anonymous(tmp_path, header, options, field):
    (tmp_path / "log.csv").write_text(f"{header},item_id\n7,a\n,b\n12,a\n7,c\n")
    events = recns.read(tmp_path / "log.csv", **options)
    assert (events.users.tolist(), len(events.user_ids)) == ([-1] * 4, 0)
    assert getattr(events, f"{field}s").tolist() == [0, -1, 1, 0]
    assert getattr(events, f"{field}_ids").strings.tolist() == ["7", "12"]


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("$1,250.50", {}, [("u", "a", 1, 1250.5)]),
        ("12,5 EUR", {}, [("u", "a", 1, 12.5)]),
        ("1.250", {"decimal": "comma"}, [("u", "a", 1, 1250)]),
        ("3-", {}, [("u", "a", 1, -3)]),
        ("3", {"price_col": "none"}, [("u", "a", 1)]),
        ("budget", {}, [("u", "a", 1)]),
    ],
)
def test_prices(read_rows, cell, options, expected):
    assert read_rows(f"user;item;Unit Price\nu;a;{cell}\n", **options) == expected
