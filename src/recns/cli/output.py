"""What commands print. Users' text is never taken as markup or as terminal control codes."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

logger = logging.getLogger(__name__)

CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
NUMBER = re.compile(r"[-+<]?[\d.,]+%?( ± \S+)?|")


def escape_controls(text: str) -> str:
    return CONTROL_CHARACTERS.sub(lambda control: ascii(control[0])[1:-1], text)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(rows: Iterable[Sequence[Any]]) -> None:
    """The first row is the header. Nothing is truncated or wrapped, so ids can be copied."""
    table = [[_format_cell(value) for value in row] for row in rows]
    columns = list(zip(*table, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    is_numeric = [all(map(NUMBER.fullmatch, column[1:])) for column in columns]
    for row in table:
        cells = []
        for cell, width, align_right in zip(row, widths, is_numeric, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if align_right else cell + padding)
        print("  ".join(cells).rstrip())


def print_line(text: str) -> None:
    print(escape_controls(text))


def report_saved(path: object, as_json: bool) -> None:
    if as_json:
        print_json({"out": str(path)})
    else:
        logger.info("Saved %s.", path)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value == value else ""
    return "" if value is None else escape_controls(str(value))
