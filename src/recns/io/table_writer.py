"""Writes blocks of columns to CSV, Parquet or a workbook, one block in memory at a time."""

import io
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from recns.errors import RecnsError, format_values
from recns.io import PathLike, replace_atomically, replace_directory_atomically

logger = logging.getLogger(__name__)

FORMULA_PATTERN = r"^\s*[=+\-@]|^[\t\r]"
SAFE_ID_PATTERN = re.compile(r"[-+@]([\w.@ -]*|[\d ()-]*|[\w+/-]{15,}={0,2})")
"""Ids that start like a formula but cannot call a function: handles, phone numbers and base64."""
Columns = Mapping[str, NDArray[Any]]
SUFFIXES = ".csv", ".parquet", ".xlsx"
MAX_SHEET_ROWS = 1_048_575


def check_table_path(path: PathLike, row_count: int = 0) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise RecnsError(f"Unknown format: {path}. End it in one of {format_values(SUFFIXES)}.")
    if suffix == ".xlsx" and row_count > MAX_SHEET_ROWS:
        limit = f"A sheet holds {MAX_SHEET_ROWS:,} rows"
        raise RecnsError(f"{limit}, and there are up to {row_count:,}. Write CSV or Parquet.")


def write_table(path: PathLike, blocks: Iterable[Columns]) -> None:
    """Write atomically. `blocks` must hold at least one block, which may be empty."""
    check_table_path(path)
    with replace_atomically(path) as temporary_path:
        _write_file(temporary_path, Path(path).suffix, blocks)


def write_tables(directory: PathLike, tables: Mapping[str, Iterable[Columns]]) -> None:
    """Write `tables`, keyed by file name, as one atomic replacement."""
    with replace_directory_atomically(directory) as temporary_path:
        for name, blocks in tables.items():
            _write_file(temporary_path / name, Path(name).suffix, blocks)


def _write_file(path: Path, suffix: str, blocks: Iterable[Columns]) -> None:
    writers = {".csv": write_csv, ".parquet": _write_parquet, ".xlsx": _write_workbook}
    with path.open("wb") as file:
        writers[suffix.lower()](file, blocks)


def write_csv(file: BinaryIO, blocks: Iterable[Columns]) -> None:
    """Escape text that would run as a formula. Ids and event types are kept exact, or rejected."""
    has_warned = False
    for block_index, table in enumerate(map(_to_arrow_table, blocks)):
        for column, name in enumerate(table.column_names):
            if table[name].type != pa.large_string():
                continue
            if name.endswith("_id") or name == "event":
                has_warned = _check_formulas(name, table[name], has_warned)
            else:
                escaped = pc.replace_substring_regex(table[name], f"({FORMULA_PATTERN})", r"'\1")
                table = table.set_column(column, name, escaped)
        if block_index == 0:
            file.write(",".join(table.column_names).encode() + b"\n")
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def _check_formulas(name: str, cells: pa.ChunkedArray, has_warned: bool) -> bool:
    """Reject ids that would run as formulas, warn once about safe ones, and return `has_warned`."""
    formulas = cells.filter(pc.match_substring_regex(cells, FORMULA_PATTERN)).unique().to_pylist()
    if unsafe := [cell for cell in formulas if not SAFE_ID_PATTERN.fullmatch(cell)]:
        raise RecnsError(
            f"The {name} {format_values(unsafe[:1])} would run as a formula if a spreadsheet "
            "opened the CSV file. Write Parquet or a workbook, which keep it as text."
        )
    non_numeric = [cell for cell in formulas if not re.fullmatch(r"-\d+", cell)]
    if non_numeric and not has_warned:
        message = "A spreadsheet will misread ids such as %s in CSV. Write .xlsx for one."
        logger.warning(message, format_values(non_numeric[:1]))
    return has_warned or bool(non_numeric)


def _write_parquet(file: BinaryIO, blocks: Iterable[Columns]) -> None:
    tables = map(_to_arrow_table, blocks)
    first_table = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


def _write_workbook(file: BinaryIO, blocks: Iterable[Columns]) -> None:
    import xlsxwriter

    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, options) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        for row, cells in enumerate(_iterate_sheet_rows(blocks)):
            for column, cell in enumerate(cells):
                if isinstance(cell, str):
                    sheet.write_string(row, column, cell)
                elif cell is not None and cell == cell:
                    sheet.write_number(row, column, cell)
        sheet.autofit()
    file.write(buffer.getbuffer())


def _iterate_sheet_rows(blocks: Iterable[Columns]) -> Iterator[Iterable[Any]]:
    for block_index, block in enumerate(blocks):
        if block_index == 0:
            yield block.keys()
        columns = (
            _to_strings(values) if name.endswith("_id") else values.tolist()
            for name, values in block.items()
        )
        yield from zip(*columns, strict=True)


def _to_strings(values: NDArray[Any]) -> list[str | None]:
    return [None if value is None else str(value) for value in values.tolist()]


def _to_arrow_table(block: Columns) -> pa.Table:
    return pa.table({name: _to_arrow_array(values) for name, values in block.items()})


def _to_arrow_array(values: NDArray[Any]) -> pa.Array:
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    if values.dtype != np.object_:
        return pa.array(values, from_pandas=True)
    try:
        return pa.array(values, pa.large_string())
    except pa.ArrowTypeError:  # integers that exceed 64 bits, or are mixed with text
        return pa.array(_to_strings(values), pa.large_string())
