"""Opens data frames and workbooks, both of which are held in memory."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook

from recns.data.ids import format_id
from recns.errors import RecnsError, format_values
from recns.io.delimited import MAX_HEADER_LINE
from recns.io.table import Connection, Table

MIN_ROUNDED_NUMBER = 1e15
"""Spreadsheets keep 15 significant digits."""


def open_frame(connection: Connection, frame: Any) -> Table:
    if isinstance(frame, pd.DataFrame):
        if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
            frame = frame.reset_index(allow_duplicates=True)
        frame = pa.table([_convert_series(s) for _, s in frame.items()], [*map(str, frame.columns)])
    elif not hasattr(frame, "__arrow_c_stream__"):
        raise RecnsError(
            f"Cannot read a {type(frame).__name__}. Pass a path, a pandas, Polars or Arrow frame, "
            "or a SciPy sparse matrix."
        )
    frame = pa.table(frame)
    names = connection.default_names or frame.column_names
    if not names or len(names) != frame.num_columns:
        raise RecnsError(f"The frame has {frame.num_columns} columns. {connection.remedy}")
    return Table("the frame", names, _register_columns(connection, frame.columns), is_typed=True)


def open_workbook(connection: Connection, path: Path, sheet_name: str | None) -> Table:
    sheets: dict[str, tuple[Sequence[str], list[list[Any]]]] = {}
    headerless_sheets = {}
    with CalamineWorkbook.from_path(path) as book:
        if sheet_name not in (None, *book.sheet_names):
            choices = format_values(book.sheet_names)
            raise RecnsError(f"{path} has no sheet {sheet_name!r}. Pass --sheet one of {choices}.")
        for name in [sheet_name] if sheet_name else book.sheet_names:
            rows = _read_sheet(
                book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
            )
            head = [[str(cell) for cell in row] for row in rows[:MAX_HEADER_LINE]]
            index = next((n for n, row in enumerate(head) if connection.is_header(row)), None)
            if index is not None:
                sheets[name] = head[index], rows[index + 1 :]
            elif (
                connection.default_names and rows and len(rows[0]) == len(connection.default_names)
            ):
                headerless_sheets[name] = connection.default_names, rows
    if len(sheets := sheets or headerless_sheets) > 1:
        raise RecnsError(
            f"{path}: the sheets {format_values(sheets)} each hold a table. Choose one with "
            "--sheet (--items-sheet for an item table)."
        )
    if not sheets:
        raise RecnsError(f"{path}: no sheet has a recognized header. {connection.remedy}")
    ((names, rows),) = sheets.values()
    columns = [[row[n] for row in rows] for n in range(len(names))]
    rounded = frozenset(
        n
        for n, column in enumerate(columns)
        if any(isinstance(cell, int | float) and abs(cell) >= MIN_ROUNDED_NUMBER for cell in column)
    )
    texts = [pa.array(map(_format_cell, column), pa.large_string()) for column in columns]
    return Table(str(path), names, _register_columns(connection, texts), rounded_columns=rounded)


def _read_sheet(sheet: Any) -> list[list[Any]]:
    """Only the first cell of a merged range stores the value, which applies to all its rows."""
    rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _convert_series(series: "pd.Series[Any]") -> pa.Array:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.start_time
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers over 64 bits
        cells = zip(series, series.isna(), strict=True)
        return pa.array([None if na else format_id(cell) for cell, na in cells], pa.large_string())


def _format_cell(cell: object) -> str:
    return unicodedata.normalize("NFC", cell) if isinstance(cell, str) else format_id(cell)


def _register_columns(connection: Connection, columns: Sequence[Any]) -> Any:
    return connection.db.from_arrow(pa.table(columns, [f"c{n}" for n in range(len(columns))]))
