"""Parses the cells of an item table, given as Python values, into typed columns."""

import ast
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from recns.config.reading import NONE, ItemOptions
from recns.data import column_names
from recns.data.column_names import ID_NAME, normalize_name
from recns.data.ids import MISSING_VALUES
from recns.data.item_columns import (
    LABEL_SEPARATOR,
    ItemColumn,
    LabelColumn,
    NumberColumn,
    TextColumn,
    VectorColumn,
    format_label,
)
from recns.data.times import parse_iso_time
from recns.errors import RecnsError, format_values

logger = logging.getLogger(__name__)

Cell = str | tuple[Any, ...]
MISSING_CELLS = MISSING_VALUES | column_names.SPREADSHEET_ERRORS
MIN_PROSE_WORDS = 6
"""A column of mostly distinct cells with this mean word count holds texts and not labels."""
CATEGORICAL_NAME = re.compile(
    ID_NAME.pattern
    + r"|(\b|_)(?i:codes?|sku|ean|upc|isbn|zip|tags?|category|categories|genres?)$|:token(_seq)?$"
)
"""Numbers in a column with such a name are labels."""
MULTI_LABEL_NAME = re.compile("(genres?|tags?|categories|keywords|labels|topics|collections)$")
CURRENCY = re.compile(
    r"(?<![^\W\d])(USD|EUR|GBP|JPY|CNY|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|HUF|RON|BRL|MXN|ZAR"
    r"|SGD|HKD|KRW|TRY|AED|RUB|kr\.?|zł|Kč|Rs\.?|[A-Z]{1,2}\$)(?![^\W\d])|[$€£¥₹₩₽₺% '\u2019]"
)
NUMBER = (
    r"[-+]?((0|[1-9]\d*|[1-9]\d?\d?([{0}]\d\d\d?)*[{0}]\d\d\d)([{1}]\d*)?|[{1}]\d+)([eE][-+]?\d+)?"
)
NUMBER_MARKS = {"point": ",.", "comma": ".,"}
"""The thousands separator and the decimal mark."""
LIST_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,][^,]*""")
DEFAULT_OPTIONS = ItemOptions()


class AmbiguousNumberError(RecnsError):
    """Both decimal marks fit a column, with different results."""


def parse_numbers(cells: Sequence[str], decimal: str | None = None) -> list[float]:
    """Parse with the one decimal mark that fits the most cells. Other cells become NaN."""

    def parse_with_marks(marks: str) -> list[float]:
        def parse_cell(cell: str) -> float:
            if not matches(cell):
                cell = CURRENCY.sub("", unicodedata.normalize("NFKC", cell).replace("\u2212", "-"))
                if not matches(cell := re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", cell)):
                    return math.nan
            number = float(cell.replace(marks[0], "").replace(marks[1], "."))
            return number if math.isfinite(number) else math.nan

        matches = re.compile(NUMBER.format(*marks), re.ASCII).fullmatch
        return list(map(parse_cell, cells))

    numbers = parse_with_marks(NUMBER_MARKS[decimal or "point"])
    if decimal is None and not any("," in cell for cell in cells):
        # 1.200 beside 7 has a trailing zero that no fixed or shortest decimal format explains.
        pointed = [cell for cell in cells if "." in cell]
        is_grouped = all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell) for cell in pointed)
        if is_grouped and any(c.endswith("0") for c in pointed) and any(map(str.isdecimal, cells)):
            raise AmbiguousNumberError(f"{pointed[0]!r} could have thousands or decimals")
        return numbers
    if decimal:
        return numbers
    comma_numbers = parse_with_marks(NUMBER_MARKS["comma"])
    failure_count, comma_failure_count = np.isnan([numbers, comma_numbers]).sum(axis=1)
    for cell, number, comma_number in zip(cells, numbers, comma_numbers, strict=True):
        if failure_count == comma_failure_count and "," in cell and abs(number - comma_number) > 0:
            raise AmbiguousNumberError(f"{cell[:60]!r} could have thousands or decimals")
    return comma_numbers if comma_failure_count < failure_count else numbers


def parse_column(
    name: str,
    cells: Sequence[Any],
    column_type: str | None = None,
    options: ItemOptions = DEFAULT_OPTIONS,
) -> ItemColumn:
    """Parse each distinct cell once. A `column_type` of None is inferred from all cells."""
    is_prose = name == column_names.TITLE_COLUMN or normalize_name(name) in column_names.PROSE
    if column_type == "texts" or (is_prose and column_type is None):
        texts = (cell if type(cell) is str else _format_cell(cell) for cell in cells)
        return TextColumn.from_strings(text.replace("\u00a0", " ").strip() for text in texts)
    if not set(map(type, cells)) <= {str, type(None)}:
        cells = [tuple(cell) if _is_list(cell) else _format_cell(cell) for cell in cells]
    try:
        indices = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:
        raise RecnsError(f"The item column {name!r} holds nested lists. Flatten them.") from None
    distinct = [cell if isinstance(cell, tuple) else _parse_cell(name, cell) for cell in indices]
    rows = np.fromiter(map(indices.__getitem__, cells), np.int32, len(cells))
    column = _parse_distinct(name, distinct, len(cells), column_type, options).take(rows)
    return unify_label_case(name, column, column)


def unify_label_case(name: str, column: ItemColumn, reference: ItemColumn) -> ItemColumn:
    """`DRAMA` becomes `Drama` if that is more frequent in `reference`. Ids keep their case."""
    if not (isinstance(column, LabelColumn) and isinstance(reference, LabelColumn)):
        return column
    unified = column if ID_NAME.search(name) else column.apply_spellings(reference.spellings)
    if changed := set(column.names.strings) - set(unified.names.strings):
        logger.warning(
            "In %r, replaced %s by the most frequent spelling.",
            name,
            format_values(sorted(changed)),
        )
    return unified


def validate_vectors(name: str, values: Any) -> VectorColumn:
    if values is None or values.ndim != 2 or not np.isfinite(values).all():
        raise RecnsError(
            f"The vectors in the item column {name!r} must have one length and finite values."
        )
    return VectorColumn(values)


def _parse_distinct(
    name: str, cells: list[Any], row_count: int, column_type: str | None, options: ItemOptions
) -> ItemColumn:
    if name == column_names.AVAILABLE_COLUMN:
        return LabelColumn.from_lists([_parse_availability(_format_cell(cell)) for cell in cells])
    has_lists = any(isinstance(cell, tuple) for cell in cells)
    is_open = column_type is None and not CATEGORICAL_NAME.search(name)
    if column_type == "vectors" or (is_open and has_lists and _are_vectors(name, cells)):
        vectors, width = None, max(map(len, cells), default=0)
        with suppress(ValueError, TypeError, OverflowError), np.errstate(over="ignore"):
            vectors = np.array([cell or (0,) * width for cell in cells], np.float32)
        return validate_vectors(name, vectors)
    if column_type in ("numbers", "dates") or (is_open and not has_lists):
        texts = list(map(_format_cell, cells)) if has_lists else cells
        if column := _parse_numeric(name, texts, column_type, options.items_decimal):
            return column
        if _is_prose(texts, row_count):
            return TextColumn.from_strings(texts)
    separator = options.label_separator or _infer_label_separator(name, cells)
    return LabelColumn.from_lists([_split_labels(cell, separator) for cell in cells])


def _parse_numeric(
    name: str, cells: list[str], column_type: str | None, decimal: str | None
) -> NumberColumn | None:
    present = [cell for cell in cells if cell.lower() not in MISSING_CELLS]
    if not present and column_type is None:
        return None
    is_price = "price" in name.lower()
    invalid = present
    if column_type == "numbers" or (
        column_type is None and (is_price or not math.isnan(_parse_any_number(present[0])))
    ):
        try:
            numbers = parse_numbers(cells, decimal)
        except AmbiguousNumberError as error:
            message = f"In the item column {name!r}, {error}. Pass --items-decimal point or comma."
            if column_type or is_price:
                raise RecnsError(message) from None
            logger.warning("%s The column is read as labels.", message)
            return None
        pairs = zip(cells, numbers, strict=True)
        invalid = [
            cell for cell, number in pairs if number != number and cell.lower() not in MISSING_CELLS
        ]
        if not invalid or column_type or (is_price and 2 * len(invalid) < len(present)):
            if invalid:
                logger.warning("In %r, read %s as missing numbers.", name, format_values(invalid))
            return NumberColumn(np.array(numbers))
    try:
        seconds = [
            math.nan if cell.lower() in MISSING_CELLS else parse_iso_time(cell) for cell in cells
        ]
    except ValueError as error:
        if column_type:
            raise RecnsError(f"The item column {name!r} must hold dates: {error}.") from None
        return None
    return NumberColumn(np.array(seconds), is_datetime=True)


def _parse_any_number(cell: str) -> float:
    return np.fmax.reduce([parse_numbers([cell], decimal)[0] for decimal in NUMBER_MARKS])


def _is_prose(cells: list[str], row_count: int) -> bool:
    if len(cells) <= row_count / 2 or 2 * sum(LABEL_SEPARATOR in c for c in cells) > len(cells):
        return False
    text = "".join(cells)
    # Scripts without spaces have about two characters per word.
    ideograph_count = 0 if text.isascii() else len(re.findall("[\u2e80-\uffff]", text))
    return text.count(" ") + len(cells) + ideograph_count / 2 >= MIN_PROSE_WORDS * len(cells)


def _infer_label_separator(name: str, cells: Sequence[Cell]) -> str:
    """A comma or semicolon separates labels if the name implies several, or most parts recur."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    if name.endswith(":token_seq"):
        return " "
    if any(LABEL_SEPARATOR in text for text in texts):
        return LABEL_SEPARATOR
    is_multi_label = MULTI_LABEL_NAME.search(normalize_name(name))
    for separator in (";", ",", "/") if is_multi_label else (";", ","):
        if joined := [text for text in texts if separator in text]:
            counts = Counter(part for text in texts for part in _split_labels(text, separator))
            parts = {part for text in joined for part in _split_labels(text, separator)}
            parts_recur = 2 * sum(counts[part] > 1 for part in parts) > len(parts)
            if parts_recur or (is_multi_label and separator != "/"):
                logger.info("Split the labels of %r at %r (--label-separator).", name, separator)
                return separator
    return LABEL_SEPARATOR


def _split_labels(cell: Cell, separator: str) -> Sequence[str]:
    if isinstance(cell, tuple):
        parts = [_format_cell(p.get("name", p) if isinstance(p, dict) else p) for p in cell]
    else:
        parts = [cell] if separator == NONE else [part.strip() for part in cell.split(separator)]
    return tuple(dict.fromkeys(filter(None, parts)))


def _is_list(cell: object) -> bool:
    return isinstance(cell, list | tuple | np.ndarray)


def _format_cell(cell: Any) -> str:
    if _is_list(cell):
        return LABEL_SEPARATOR.join(map(_format_cell, cell))
    return "" if cell is None or cell != cell else format_label(cell)


def _parse_cell(name: str, cell: str | None) -> Cell:
    """Parse lists as Python, JSON, NumPy, Spark, PostgreSQL and RecBole write them."""
    text = (cell or "").strip()
    if name.endswith(":float_seq"):
        text = f"[{text}]"
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return text
    content = text[1:-1]
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if content.startswith("{"):
            return tuple(ast.literal_eval(text))
        if re.fullmatch(r"[-+\d\s.,eE]*", content) and not re.search(r"(^|[\s,])0\d", content):
            number_type = float if re.search("[.eE]", content) else int
            return tuple(map(number_type, content.replace(",", " ").split()))
        tokens = LIST_TOKEN.findall(content)
        if not any(re.search(r"[]\[{}]|^:", token) for token in tokens if token[0] not in "'\""):
            return tuple(ast.literal_eval(part) if part[0] in "'\"" else part for part in tokens)
    return text


def _parse_availability(cell: str) -> Sequence[str]:
    cell = cell.lower()
    word = normalize_name(cell.rpartition("schema.org/")[2])
    if cell in MISSING_CELLS:
        return ()
    if cell in column_names.YES or word in column_names.IN_STOCK:
        return ("true",)
    if cell in column_names.NO or word in column_names.SOLD_OUT:
        return ("false",)
    if not math.isnan(stock_count := _parse_any_number(cell)):
        return (format_label(stock_count > 0),)
    raise RecnsError(
        f"The item column 'available' holds {format_values([cell])}. Write true or false, "
        "or pass --items-available-col none."
    )


def _are_vectors(name: str, cells: Sequence[Cell]) -> bool:
    """Lists of integers are labels, unless the column name says otherwise."""
    types = {type(part) for cell in cells for part in cell}
    if not types or types & {str, dict}:
        return False
    has_floats = any(issubclass(part_type, float | np.floating) for part_type in types)
    return has_floats or bool(re.search("emb|vec|:float_seq", name.lower()))
