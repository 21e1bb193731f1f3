"""Reads item tables and lists of ids."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recns.config.reading import NONE, ItemOptions, ReadOptions
from recns.data import column_names as names
from recns.data.column_names import AVAILABLE_COLUMN, TITLE_COLUMN, normalize_name
from recns.data.ids import UNKNOWN, Vocabulary, normalize_ids
from recns.data.item_columns import ItemColumn, NumberColumn
from recns.data.item_parsing import DEFAULT_OPTIONS, MISSING_CELLS, parse_column, validate_vectors
from recns.data.item_table import ItemTable
from recns.errors import RecnsError, format_values
from recns.io import PathLike
from recns.io.column_builders import TimeBuilder
from recns.io.projection import select_id
from recns.io.sources import open_tables
from recns.io.table import FLOAT_TYPES, Connection, RowBatch, Table, quote_sql
from recns.io.timestamps import add_seconds, has_dates, select_time

logger = logging.getLogger(__name__)

TOTAL_ROW_IDS = "total", "totals", "grand total"
KEY_NAME = re.compile(names.ID_NAME.pattern + "|^(?i:isbn|ean|gtin|handle|slug|code|key)$")


def read_ids(path: PathLike, id_names: Collection[str], encoding: str | None) -> list[str]:
    """Return the distinct ids of a file: one per line, or a column named in `id_names`."""
    ids: list[str] = []
    remedy = "It needs a header with 'id'."
    with Connection(lambda cells: _is_id_header(cells, id_names), remedy, ("id",)) as connection:
        for table in open_tables(connection, path, ReadOptions(encoding=encoding)):
            column = names.find_id_column(table.names, id_names) if len(table.names) > 1 else 0
            if column is None:
                raise RecnsError(f"{path} has the columns {format_values(table.names)}. {remedy}")
            ids += _fetch_rows(table, column, [])["id"].to_pylist()
    return list(dict.fromkeys(normalize_ids(ids, str(path))))


def read_items(
    source: Any,
    encoding: str | None = None,
    known_ids: Vocabulary | None = None,
    options: ItemOptions = DEFAULT_OPTIONS,
) -> ItemTable:
    """Read a file, a frame, a mapping of ids to titles, or a list of records.

    The id column is the one that overlaps most with `known_ids`, the item ids of the log.
    """
    if isinstance(source, ItemTable):
        return source
    if isinstance(source, Mapping):
        return ItemTable.from_titles(source)
    if isinstance(source, list | tuple):
        if options == DEFAULT_OPTIONS:
            return ItemTable.from_records(source)
        source = pd.DataFrame(source)
    return reduce(ItemTable.upsert, _read_item_tables(source, encoding, known_ids, options))


def _read_item_tables(
    source: Any, encoding: str | None, known_ids: Vocabulary | None, options: ItemOptions
) -> Iterator[ItemTable]:
    def is_header(cells: Sequence[str]) -> bool:
        explicit = normalize_name(options.items_id_col or "id") in map(normalize_name, cells)
        is_named = explicit or any(map(KEY_NAME.search, cells)) or _is_id_header(cells, names.ITEM)
        return is_named and sum(map(bool, cells)) > 1 and not options.items_columns

    is_movielens = isinstance(source, str | os.PathLike) and ".dat" in Path(source).suffixes
    default_names = options.items_columns or (("id", "title", "genres") if is_movielens else None)
    layout = ReadOptions(
        encoding=encoding,
        separator=options.items_separator,
        quote=options.items_quote,
        sheet=options.items_sheet,
    )
    remedy = "It needs an id column (--items-id-col) and other columns."
    with Connection(is_header, remedy, default_names) as connection:
        for table in open_tables(connection, source, layout):
            yield _build_items(table, _find_id_column(table, known_ids, options), options)


def _is_id_header(cells: Sequence[str], id_names: Collection[str]) -> bool:
    """An id can be a word such as `book`, which alone does not make a header."""
    if (column := names.find_id_column(cells, id_names)) is None:
        return False
    name = normalize_name(cells[column])
    is_specific = name.endswith(("id", "idx")) or name in names.SKU | {"user", "item"}
    return is_specific or (len(cells) > 1 and not re.search(r"\d", "".join(cells)))


def _find_id_column(table: Table, known_ids: Vocabulary | None, options: ItemOptions) -> int:
    def count_overlap(column: int) -> int:
        if known_ids is None or table.is_list(column):
            return 0
        ids = table.relation.project(_select_cell(table, column)).distinct().to_arrow_table()[0]
        return int(np.count_nonzero(known_ids.get_indices(ids.drop_null().to_pylist()) != UNKNOWN))

    if options.items_id_col:
        return table.get_column(options.items_id_col, "--items-id-col")
    ranks = dict(enumerate(names.get_id_priority(name, names.ITEM) for name in table.names))
    priorities = {n: rank for n, rank in ranks.items() if rank is not None}
    priorities = priorities or {n: 5 for n in ranks if KEY_NAME.search(table.names[n])}
    found = sorted(priorities, key=priorities.__getitem__)
    overlaps = {n: count_overlap(n) for n in found}
    if 0 in priorities.values():
        overlaps = {found[0]: 1} if overlaps[found[0]] else overlaps
    elif known_ids and 10 * max(overlaps.values(), default=0) < len(known_ids):
        overlaps |= {n: count for n in ranks if 2 * (count := count_overlap(n)) > len(known_ids)}
    if best := max(overlaps.values(), default=0):
        found = [n for n in overlaps if overlaps[n] >= 0.9 * best]
    if len(found) == 1 or (found and priorities.get(found[0], 5) < 2):
        return found[0]
    if found:
        first, second = map(table.get_sample, found[:2])
        is_outranked = priorities.get(found[0], 5) < priorities.get(found[1], 5)
        if first == second or (is_outranked and not best and not "".join(first + second).isdigit()):
            return found[0]
    candidates = format_values([table.names[n] for n in found] or table.names, 20)
    raise RecnsError(f"{table.source}: {candidates} could each be the id. Pass --items-id-col.")


def _select_rows(table: Table, id_column: int, expressions: Sequence[str]) -> Any:
    query = ", ".join([f"{select_id(table, id_column)} AS id", *expressions])
    return table.relation.filter(f"NOT ({table.select_is_blank(id_column)})").project(query)


def _fetch_rows(table: Table, id_column: int, expressions: Sequence[str]) -> pa.Table:
    rows = _select_rows(table, id_column, expressions).to_arrow_table()
    table.validate_row_count(len(rows))
    if rows["id"].null_count:
        logger.warning("%s: skipped %d rows with no id.", table.source, rows["id"].null_count)
        rows = rows.filter(rows["id"].is_valid())
    if len(rows) > 1 and len(table.names) > 1 and str(rows["id"][-1]).lower() in TOTAL_ROW_IDS:
        logger.warning("%s: skipped the last row, which seems to hold totals.", table.source)
        return rows[:-1]
    return rows


def _name_columns(table: Table, id_column: int, options: ItemOptions) -> dict[int, str]:
    """Return the stored name of each attribute column."""
    source_names = {n: name.strip() for n, name in enumerate(table.names) if n != id_column}
    header = list(filter(None, source_names.values()))
    if duplicates := {name for name in header if header.count(name) > 1}:
        raise RecnsError(f"{table.source} has two columns {format_values(duplicates)}. Rename one.")
    mapping = names.map_item_columns(header)
    stored = {n: mapping[name] for n, name in source_names.items() if name}
    for n in table.find_columns(names.UNAVAILABLE):
        is_flag = {cell.lower() for cell in table.get_sample(n)} <= names.YES | names.NO
        if is_flag and AVAILABLE_COLUMN not in stored.values():
            stored[n] = AVAILABLE_COLUMN
    for role, aliases in ((TITLE_COLUMN, names.TITLE), (AVAILABLE_COLUMN, names.AVAILABLE)):
        if (name := getattr(options, f"items_{role}_col")) is not None:
            stored |= {n: source_names[n] for n in stored if stored[n] == role}
            clashes = table.find_columns(aliases if name == NONE else {role})
            stored |= {n: f"source_{stored[n]}" for n in clashes if n in stored}
            stored |= {} if name == NONE else {table.get_column(name, f"--items-{role}-col"): role}
    return stored


def _build_items(table: Table, id_column: int, options: ItemOptions) -> ItemTable:
    pairs = (pair.rpartition("=") for pair in options.items_types or ())
    types = {table.get_column(name, "--items-types"): dtype for name, _, dtype in pairs}
    stored = _name_columns(table, id_column, options)
    cells = {n: _select_cell(table, n) for n in stored if types.get(n) != NONE}
    for n in table.find_columns(names.UNAVAILABLE):
        if n in cells and stored[n] == AVAILABLE_COLUMN:
            cells[n] = f"(NOT list_contains({quote_sql([*names.YES])}, lower({cells[n]})))::VARCHAR"
    rows = _fetch_rows(table, id_column, [f"{sql} AS c{n}" for n, sql in cells.items()])
    if not len(rows) and table.source != "the frame":
        raise RecnsError(f"There are no rows in {table.source}. Export it again.")
    columns: dict[str, Any] = {}
    try:
        for n, name in ((n, stored[n]) for n in cells):
            is_date = types.get(n, name != TITLE_COLUMN and has_dates(table, n)) in ("dates", True)
            column = is_date and len(rows) and _parse_dates(table, id_column, n, len(rows), options)
            columns[name] = column or _parse_cells(name, rows[f"c{n}"], types.get(n), options)
        items = ItemTable.from_columns(rows["id"].to_pylist(), columns)
    except RecnsError as error:
        raise RecnsError(f"{table.source}: {error}") from None
    roles = {id_column: "id"} | {n: stored[n] for n in cells if stored[n] != table.names[n]}
    schema = "; ".join(f"{role} {table.names[n]!r}" for n, role in roles.items())
    details = " ".join([f"Columns: {schema}.", *table.notes])
    logger.info("Read %s: %s. %s", table.source, items.describe(), details)
    return replace(items, ids=replace(items.ids, is_integer=table.is_numeric(id_column)))


def _parse_dates(
    table: Table, id_column: int, column: int, row_count: int, options: ItemOptions
) -> NumberColumn | None:
    """Dates are parsed as a log's timestamps are, but may be missing."""
    time, text = select_time(table, [column]), table.select_text(column)
    query = _select_rows(table, id_column, [f"{time} AS time", f"{text} AS text"])
    query = add_seconds(query.filter("id IS NOT NULL").limit(row_count))
    (cells,) = query.to_arrow_table().combine_chunks().to_batches()
    is_missing = pc.is_in(pc.utf8_lower(cells["text"]), pa.array([*MISSING_CELLS, None]))
    rows = np.flatnonzero(~is_missing.to_numpy(zero_copy_only=False))
    builder, seconds = TimeBuilder(options.items_date_order), np.full(row_count, np.nan)
    try:
        if len(rows):
            builder.append(RowBatch(table, cells, np.arange(row_count) + 1), column, rows)
            seconds[rows] = builder.build(table.source)
    except RecnsError as error:
        remedy = "It is read as labels: pass --items-date-order, or write 2026-03-14."
        logger.warning("%s. %s", str(error).rpartition(". ")[0], remedy)
        return None
    return NumberColumn(seconds, is_datetime=True)


def _select_cell(table: Table, column: int) -> str:
    if table.is_list(column) and "(" not in str(table.types[column]):
        return f"c{column}"
    if table.types[column].id in FLOAT_TYPES:
        return f"regexp_replace({table.select_text(column)}, '\\.0+$', '')"
    return table.select_text(column)


def _parse_cells(
    name: str, cells: pa.ChunkedArray, column_type: str | None, options: ItemOptions
) -> ItemColumn:
    """Typed vectors are converted in Arrow, because they are too large to pass through Python."""
    is_vector = pa.types.is_nested(cells.type) and pa.types.is_floating(cells.type.value_type)
    widths = pc.list_value_length(cells).drop_null().unique().to_pylist() if is_vector else []
    if len(widths) != 1 or not widths[0] or column_type not in (None, "vectors"):
        return parse_column(name, cells.to_pylist(), column_type, options)
    vectors = np.zeros((len(cells), widths[0]), np.float32)
    vectors[cells.is_valid().to_numpy()] = pc.list_flatten(cells).to_numpy().reshape(-1, widths[0])
    return validate_vectors(name, vectors)
