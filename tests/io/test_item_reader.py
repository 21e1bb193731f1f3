"""Item tables, their filters, and lists of ids."""

import datetime
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recns import RecnsError
from recns.config.reading import ItemOptions
from recns.data import column_names
from recns.data.filters import evaluate_filter, parse_where
from recns.data.ids import Vocabulary, to_id_list
from recns.data.item_columns import get_type_name
from recns.data.item_table import ItemTable
from recns.io.item_reader import read_ids, read_items

KEYS = "item_id", "title", "genres", "price", "added", "available", "embedding"
ROWS = [
    dict(zip(KEYS, row, strict=True))
    for row in [
        ("007", "Up | Down", ["Animation", "Comedy"], 9.5, "2026-01-02", True, [0.5, 1.0]),
        ("b", "1917", ["Drama"], 20.0, "2026-03-04", False, [1.0, 0.0]),
        ("c", None, [], None, None, True, None),
        ("d", "Café", ["Comedy"], 1250.0, "2025-12-31", True, [0.25, 2.0]),
    ]
]
ITEMS = ItemTable.from_records(ROWS)


def list_records(items):
    return [items.get_record(index) for index in range(len(items))]


def filter_ids(where, items=ITEMS):
    return " ".join(items.ids.strings[evaluate_filter(items, where)])


@pytest.mark.parametrize("file_format", ["rows", "pandas", "polars", "csv", "parquet", "jsonl"])
def test_every_format_gives_one_table(file_format, tmp_path):
    frame, path = pd.DataFrame(ROWS), tmp_path / f"items.{file_format}"
    sources = {"rows": ROWS, "pandas": frame, "polars": pl.DataFrame(ROWS)}
    if file_format == "csv":
        frame.to_csv(path, index=False)
    elif file_format == "parquet":
        frame.assign(added=pd.to_datetime(frame.added)).to_parquet(path)
    elif file_format == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    items = read_items(sources.get(file_format, path))
    assert json.loads(json.dumps(list_records(items))) == ROWS
    assert items.titles.tolist() == ["Up | Down", "1917", "", "Café"]
    assert items.available.tolist() == [True, False, True, True]


def test_movielens_and_mappings(tmp_path):
    (tmp_path / "movies.dat").write_text('01::The "A" (1995)::Crime|Drama\n2::B::\n')
    assert list_records(read_items(tmp_path / "movies.dat")) == [
        {"item_id": "01", "title": 'The "A" (1995)', "genres": ["Crime", "Drama"]},
        {"item_id": "2", "title": "B", "genres": []},
    ]
    assert list_records(read_items({7: "Kettle"})) == [{"item_id": 7, "title": "Kettle"}]


@pytest.mark.parametrize(
    ("name", "cells", "type_name", "first"),
    [
        ("price", ["1.234,50", "2,5", "N/A"], "numbers", 1234.5),
        ("price", ["$1,234.50", "3"], "numbers", 1234.5),
        ("price", ["12.00 EUR", "EUR 3", "R$ 4"], "numbers", 12),
        ("weight", ["2.5", "#VALUE!"], "numbers", 2.5),
        ("sale_price", ["2.5", "3", "ask us"], "numbers", 2.5),
        ("Genres", ["Jazz, Soul", "Pop"], "labels", ["Jazz", "Soul"]),
        ("mood", ["calm; dark", "dark", "calm"], "labels", ["calm", "dark"]),
        ("brand", ["Acme, Inc.", "Bolt, Inc."], "labels", ["Acme, Inc."]),
        ("category", ["Home, Garden", "Toys"], "labels", ["Home, Garden"]),
        ("class:token_seq", ["Jazz Soul", "Pop"], "labels", ["Jazz", "Soul"]),
        ("year:token", ["1990", "2001"], "labels", ["1990"]),
        ("style", ["['hip hop' \"r'n'b\"]"], "labels", ["hip hop", "r'n'b"]),
        ("style", ['{soul,"hip hop"}'], "labels", ["soul", "hip hop"]),
        ("style", ["[{'id': 3, 'name': 'Soul'}]"], "labels", ["Soul"]),
        ("style", ["[Live] at [Leeds]"], "labels", ["[Live] at [Leeds]"]),
        ("features", ["[0.5 1. ]"], "vectors of 2", [0.5, 1]),
        ("size", ["38", "XL"], "labels", ["38"]),
        ("barcode", ["0012", "13"], "labels", ["0012"]),
        ("brand_id", [12, 13], "labels", ["12"]),
        ("topics", [[1, 2], [3]], "labels", ["1", "2"]),
        ("vector", [[1, 0], [0, 1]], "vectors of 2", [1, 0]),
        ("ends", ["9999-12-31T23:00-05:00"], "dates", "10000-01-01T04:00:00Z"),
        ("new", [True, False], "labels", ["true"]),
        ("added", [datetime.date(2026, 1, 2), None], "dates", "2026-01-02"),
        ("blurb", ["It boils water in under a minute", None], "labels", None),
        (
            "blurb",
            ["It boils water in under a minute", "It grinds beans of any size"],
            "texts",
            None,
        ),
    ],
)
def test_types(name, cells, type_name, first):
    items = ItemTable.from_records([{"id": n, name: cell} for n, cell in enumerate(cells)])
    assert get_type_name(items.columns[name]) == type_name
    assert first is None or items.get_record(0)[name] == first


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([{"title": "a"}], "no id"),
        ([{"id": 1}, {"title": "a"}], "Row 2.*no id"),
        ([{"id": "5.01234E+12"}], "rounded"),
        ([{"id": 1, "available": "soon"}], "'soon'"),
        ([{"id": "x" * 2000}], "longer than"),
        ([{"id": 1, "v": [0.5]}, {"id": 2, "v": [0.5, 1]}], "one length"),
        (pd.DataFrame({"id": [1], "v": [[0.5, np.inf]]}), "finite"),
        (["a"], "must be a row"),
    ],
)
def test_invalid_tables_are_refused(table, message):
    with pytest.raises(RecnsError, match=message):
        read_items(table)


def test_specific_id_name_has_priority():
    assert read_items(pd.DataFrame({"id": [1], "sku": ["a"], "name": ["A"]})).get_record(0) == {
        "item_id": "a",
        "id": ["1"],
        "title": "A",
    }


def test_reindex():
    items = ITEMS.reindex(Vocabulary.from_strings(["d", "new", "007"]))
    assert [items.get_record(0), items.get_record(2)] == [ROWS[3], ROWS[0]]
    assert items.get_record(1) == {**ROWS[2], "item_id": "new"}
    assert items.has_metadata.tolist() == [True, False, True]
    assert ItemTable.from_titles({7: "Bond"}).reindex(ITEMS.ids).titles.tolist() == [
        "Bond",
        "",
        "",
        "",
    ]
    assert ItemTable.empty().reindex(ITEMS.ids).available.all()


def test_upsert_changes_only_given_cells():
    changes = [
        {"id": "b", "available": "yes", "Price": None},
        {"id": "d", "genres": "1984", "colour": "red"},
        {"id": "e", "name": "New", "embedding": [2.0, 2.0]},
        {"id": "d", "available": 0},
    ]
    plain = [{**row, "colour": []} for row in ROWS]
    assert list_records(ITEMS.upsert(ItemTable.from_records(changes))) == [
        plain[0],
        {**plain[1], "available": True, "price": None},
        plain[2],
        {**plain[3], "genres": ["1984"], "colour": ["red"], "available": False},
        {**plain[2], "item_id": "e", "title": "New", "embedding": [2, 2]},
    ]
    assert (
        list_records(ItemTable.empty().upsert(ITEMS))
        == list_records(ITEMS.upsert(ItemTable.empty()))
        == ROWS
    )
    with pytest.raises(RecnsError, match=r"'price' holds numbers.*cheap"):
        ITEMS.upsert(ItemTable.from_records([{"id": "b", "price": "cheap"}]))


def test_serialization():
    document, arrays = ITEMS.to_arrays()
    assert list_records(ItemTable.from_arrays(json.loads(json.dumps(document)), arrays)) == ROWS
    assert len(ItemTable.from_arrays(*ItemTable.empty().to_arrays())) == 0
    corruptions = [{name: array[:-1]} for name, array in arrays.items()]
    for corruption in [*corruptions, {"1.targets": arrays["1.targets"] + 1}]:
        with pytest.raises(RecnsError, match="damaged"):
            ItemTable.from_arrays(document, arrays | corruption)


@pytest.mark.parametrize(
    ("where", "arguments", "expected"),
    [
        ({"genres": "Comedy", "price": {"lt": 20}}, ["genres=Comedy", "price<20"], "007"),
        ({"genres": ["Drama", "Animation"]}, ["genres=Drama|Animation"], "007 b"),
        (
            {"genres": {"all": ["Comedy", "Animation"]}},
            ["genres=Comedy", "genres=Animation"],
            "007",
        ),
        ({"genres": {"not_in": ["Drama", "Comedy"]}}, ["genres!=Drama", "genres != Comedy"], "c"),
        ({"price": {"gt": 9.5, "lte": 20}}, ["price>9.5", "price<=20"], "b"),
        ({"price": {"ne": 20}}, ["Price!=20"], "007 c d"),
        ({"added": {"gte": datetime.date(2026, 1, 2)}}, ["added>=2026-01-02"], "007 b"),
        ({"available": False}, ["available=no"], "b"),
        ({"title": "Up | Down"}, ["title=Up | Down"], "007"),
        ({"genres": "x' OR 1=1 --"}, ["genres=x' OR 1=1 --"], ""),
    ],
)
def test_filters(where, arguments, expected):
    assert filter_ids(where) == filter_ids(parse_where(arguments)) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"genre": "Drama"}, "no column 'genre'.*'genres'"),
        ({"genres": "drama"}, "Write 'Drama'"),
        ({"genres": {"lt": 3}}, "holds labels"),
        ({"genres": None}, "a value or a list"),
        ({"price": {"under": 3}}, "'under'"),
        ({"price": {"lt": "cheap"}}, "holds numbers"),
        ({"price": True}, "holds numbers"),
        ({"added": {"gt": 2026}}, "holds dates"),
        ({"embedding": 1}, "vectors"),
        ("price<3", "must map"),
    ],
)
def test_invalid_filters_are_refused(where, message):
    with pytest.raises(RecnsError, match=message):
        evaluate_filter(ITEMS, where)


def test_serving_items_needs_no_reader():
    code = "import sys, recns.data.filters; print({'pandas', 'pyarrow', 'duckdb'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "ids",
    [
        (3, 4),
        iter([3, 4]),
        np.array([[3], [4]]),
        [[3], [4]],
        pd.Series([3, 4]),
        pd.DataFrame({0: [3, 4]}),
        pd.DataFrame({"id": [1, 2], "sku": [3, 4]}),
        pl.DataFrame({"x": [3, 4]}),
        pa.table({"why": ["a", "b"], "item_id": [3, 4]}),
        pa.array([3, 4]),
    ],
    ids=range(10),
)
def test_any_column_is_its_values(ids):
    assert to_id_list(ids) == [3, 4]


def test_one_id_and_several_columns():
    assert (to_id_list("ab"), to_id_list(np.str_("ab")), to_id_list(np.int64(3))) == (
        ["ab"],
        ["ab"],
        [3],
    )
    for ids in (np.ones((2, 2)), pd.DataFrame({"a": [1], "b": [2]})):
        with pytest.raises(RecnsError, match="column"):
            to_id_list(ids)


def test_listed_ids_are_matched_or_reported(caplog):
    ids = Vocabulary.from_strings(["307", "a", "b", "b,c", "0042", "05", "005"])
    assert ids.get_indices(["307.0", 307.0, "42"]).tolist() == [0, 0, -1]
    assert ids.get_known_indices(["b,c", "b, a", "307.0"], "deny").tolist() == [3, 2, 1, 0]
    assert not caplog.messages
    assert ids.get_known_indices([42, "gone"], "deny").tolist() == [4]
    assert "'0042'" in caplog.messages[0]
    assert "1 of 2 ids of deny match nothing: 'gone'" in caplog.messages[1]
    with pytest.raises(RecnsError, match="could be '05', '005'"):
        ids.get_known_indices("5", "deny")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7\n\n8.0\n7\n", ["7", "8"]),
        ("Item ID\n7\n8\n", ["7", "8"]),
        ("book\nid\n", ["book", "id"]),
        ('"a,b",\n"c",\n', ["a,b", "c"]),
        ("Sold out\n\nitem_id,why\n7,x\n", ["7"]),
        ("id;sku\n1;a\n2;b\n", ["a", "b"]),
    ],
)
def test_id_files(tmp_path, text, expected):
    (tmp_path / "ids.txt").write_text(text)
    assert read_ids(tmp_path / "ids.txt", column_names.ITEM, None) == expected


def test_a_list_of_two_columns_needs_a_header(tmp_path):
    (tmp_path / "ids.csv").write_text("7,Kettle\n8,Mug\n")
    with pytest.raises(RecnsError, match="several columns"):
        read_ids(tmp_path / "ids.csv", column_names.ITEM, None)


def test_spreadsheet_export(tmp_path, caplog):
    text = "Stock\nSKU;Name;Genre;Price;Added\n1;Cafe\u0301;Drama;1,5;14.03.2026\n"
    text += "2;B;DRAMA.;2;\n3;C;Drama;1.000,5;01.04.2026\nTotal;;;1.004;\n"
    (tmp_path / "items.csv").write_text(text, encoding="utf-8")
    items = read_items(tmp_path / "items.csv", encoding="cp1252")
    assert [list(row.values()) for row in list_records(items)] == [
        ["1", "Café", ["Drama"], 1.5, "2026-03-14"],
        ["2", "B", ["Drama"], 2, None],
        ["3", "C", ["Drama"], 1000.5, "2026-04-01"],
    ]
    assert "totals" in caplog.text
    later = items.upsert(ItemTable.from_records([{"id": 4, "genre": "drama"}]))
    assert filter_ids({"genre": "Drama"}, later) == "1 2 3 4"


@pytest.mark.parametrize(
    ("cell", "message"), [("01/02/2026", "day-first or month-first"), ("1,250", "thousands")]
)
def test_ambiguous_dates_and_numbers_stay_labels_with_a_warning(caplog, cell, message):
    assert read_items(pd.DataFrame({"id": [1], "x": [cell]})).get_record(0)["x"] == [cell]
    assert message in caplog.text


def read_csv(tmp_path, text, known_ids=None, **options):
    (tmp_path / "items.csv").write_text(text, encoding="utf-8")
    vocabulary = known_ids and Vocabulary.from_strings(known_ids)
    return read_items(tmp_path / "items.csv", None, vocabulary, ItemOptions.from_mapping(options))


@pytest.mark.parametrize(
    ("header", "known_ids", "options", "expected"),
    [
        ("ID,SKU,name", ["1", "2", "3"], {}, "1"),
        ("ID,SKU,name", ["3", "40", "50"], {}, "3"),
        ("ID,SKU,name", ["1", "2", "3"], {"items_id_col": "sku"}, "3"),
        ("id,item_id,name", ["1", "2", "3"], {}, "3"),
        ("id,reference,name", ["40", "50"], {}, "3"),
        ("item_id,replaces,name", ["40", "50"], {}, "1"),
        ("id,brand_id,name", ["3", "40", "7", "8", "9"], {}, "1"),
        ("year,album_id,name", None, {}, "3"),
        ("Handle,Variant SKU,Title", ["1", "2"], {}, "1"),
    ],
)
def test_id_column_is_chosen_by_overlap(tmp_path, header, known_ids, options, expected):
    items = read_csv(tmp_path, f"{header}\n1,3,A\n2,40,B\n3,50,C\n", known_ids, **options)
    assert items.ids.strings[0] == expected


@pytest.mark.parametrize("known_ids", [None, ["1", "2"]])
def test_ambiguous_id_column_is_refused(tmp_path, known_ids):
    with pytest.raises(RecnsError, match=r"'SKU', 'ID' could each be the id.*--items-id-col"):
        read_csv(tmp_path, "ID,SKU,name\n1,2,A\n2,1,B\n", known_ids)


@pytest.mark.parametrize(
    ("name", "cells", "options", "expected"),
    [
        ("In stock?", ("backorder", "0"), {}, [True, False]),
        ("stock_status", ("instock", "outofstock"), {}, [True, False]),
        ("availability", ("", "https://schema.org/OutOfStock"), {}, [True, False]),
        ("Sold out", ("no", "TRUE"), {}, [True, False]),
        ("Stock", ("4", "0"), {"items_available_col": "stock"}, [True, False]),
        ("available", ("soon", "0"), {"items_available_col": "none"}, [True, True]),
    ],
)
def test_availability(tmp_path, name, cells, options, expected):
    text = f"id,{name}\na,{cells[0]}\nb,{cells[1]}\n"
    assert read_csv(tmp_path, text, **options).available.tolist() == expected


def test_every_part_of_the_schema_can_be_overridden(tmp_path):
    items = read_csv(
        tmp_path,
        "a~x~'Mug~XL'~Tea/Gift~2020~1.250~01/02/2026~y\n",
        items_columns="ref,title,label,use,year,weight,added,internal",
        items_separator="~",
        items_quote="single",
        items_id_col="ref",
        items_title_col="label",
        items_types="year=labels,internal=none",
        label_separator="/",
        items_decimal="comma",
        items_date_order="day-first",
    )
    assert items.get_record(0) == {
        "item_id": "a",
        "source_title": ["x"],
        "title": "Mug~XL",
        "use": ["Tea", "Gift"],
        "year": ["2020"],
        "weight": 1250,
        "added": "2026-02-01",
    }
    with pytest.raises(RecnsError, match="COLUMN=TYPE"):
        ItemOptions.from_mapping({"items_types": "year=integer"})
