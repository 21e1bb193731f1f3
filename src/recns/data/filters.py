"""Filters on the item table, such as {"genres": "Animation", "price": {"lt": 20}}."""

import logging
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np

from recns.data import column_names
from recns.data.ids import UNKNOWN, to_id_list
from recns.data.item_columns import (
    LABEL_SEPARATOR,
    LabelColumn,
    NumberColumn,
    TextColumn,
    format_label,
    get_type_name,
    normalize_label,
)
from recns.data.item_table import ItemTable
from recns.data.times import parse_iso_time
from recns.errors import RecnsError, format_values
from recns.kernels import Mask
from recns.limits import MAX_FILTER_VALUES

logger = logging.getLogger(__name__)

Where = Mapping[str, Any]
COMPARISONS = {"lt": np.less, "le": np.less_equal, "lte": np.less_equal}
COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal, "gte": np.greater_equal}
OPERATORS = "eq", "ne", "in", "not_in", "all", *COMPARISONS
SYMBOLS = {"<=": "le", ">=": "ge", "!=": "ne", "==": "eq", "=": "eq", "<": "lt", ">": "gt"}


def evaluate_filter(items: ItemTable, where: Where | None) -> Mask:
    """Return the items that meet all conditions. A missing value meets only `ne` and `not_in`."""
    if not isinstance(where, Mapping | None):
        raise RecnsError('where must map columns to conditions, such as {"price": {"lt": 20}}.')
    if (count := _count_values(where)) > MAX_FILTER_VALUES:
        raise RecnsError(f"where has {count:,} values, and the limit is {MAX_FILTER_VALUES:,}.")
    mask = np.ones(len(items), bool)
    for key, condition in (where or {}).items():
        name = items.find_column(str(key))
        if name is None:
            choices = f"Choose from {format_values(items.columns, 20)}."
            remedy = choices if items.columns else "Give the model an item table with --items."
            raise RecnsError(f"The items have no column {format_values([key])}. {remedy}")
        operands = condition if isinstance(condition, Mapping) else {"eq": condition}
        if not operands or not set(operands) <= set(OPERATORS):
            raise RecnsError(
                f"The filter on {name!r} has the operators [{format_values(operands)}]. "
                f"Choose from {format_values(OPERATORS, 20)}."
            )
        unknown: list[str] = []
        for operator, value in operands.items():
            mask &= _evaluate_condition(items, name, operator, value, unknown)
        if unknown:
            logger.warning("No item has %s in %r, which where names.", format_values(unknown), name)
    return mask


def parse_where(conditions: Iterable[str]) -> dict[str, Any]:
    """Parse conditions such as `genres=Animation`, `genres=Drama|Crime` (either) and `price<20`."""
    where: dict[str, dict[str, Any]] = {}
    for condition in to_id_list(conditions):
        parts = [part.strip() for part in re.split("([<>!=]=|[=<>])", condition, maxsplit=1)]
        if len(parts) != 3 or not all(parts):
            raise RecnsError(
                "--where takes a column, an operator and a value, such as genres=Drama or "
                f"'price<20' (in quotes), not {format_values([condition])}."
            )
        name, symbol, value = parts
        operands, operator = where.setdefault(name, {}), SYMBOLS[symbol]
        if operator not in operands:
            operands[operator] = value
        elif operator in COMPARISONS:
            raise RecnsError(f"--where has {format_values([name + symbol])} twice. Keep one.")
        else:
            operands.setdefault("all" if operator == "eq" else "not_in", []).append(value)
    return where


def _count_values(value: Any) -> int:
    if isinstance(value, Mapping | list | tuple | set):
        return sum(map(_count_values, value.values() if isinstance(value, Mapping) else value))
    return value.count(LABEL_SEPARATOR) + 1 if isinstance(value, str) else int(np.size(value))


def _evaluate_condition(
    items: ItemTable, name: str, operator: str, value: Any, unknown: list[str]
) -> Mask:
    """Labels that no item has are appended to `unknown`."""
    column = items.columns[name]
    if operator == "all":
        masks = (_evaluate_condition(items, name, "eq", v, unknown) for v in to_id_list(value))
        return reduce(np.logical_and, masks, np.ones(len(items), bool))
    if operator in COMPARISONS:
        if not isinstance(column, NumberColumn):
            raise RecnsError(
                f"{operator!r} compares numbers or dates, and the column {name!r} holds "
                f"{get_type_name(column)}. Use 'eq', 'ne', 'in' or 'not_in'."
            )
        return COMPARISONS[operator](column.values, _parse_number(name, column, value))

    values = [value] if isinstance(value, Mapping) else to_id_list(value)
    if any(isinstance(part, Iterable | None) and not isinstance(part, str) for part in values):
        raise RecnsError(f"Filter {name!r} by a value or a list, not {format_values([value])}.")
    if not isinstance(column, TextColumn):
        values = [option for part in values for option in _split_alternatives(column, part)]
    if name == column_names.AVAILABLE_COLUMN:
        booleans = {_parse_boolean(name, part) for part in values}
        mask = np.where(items.available, True in booleans, False in booleans)
    elif isinstance(column, NumberColumn):
        mask = np.isin(column.values, [_parse_number(name, column, part) for part in values])
    elif isinstance(column, TextColumn | LabelColumn):
        labels = column.labels if isinstance(column, TextColumn) else column
        mask = _match_labels(name, labels, values, unknown)
    else:
        raise RecnsError(f"The column {name!r} holds vectors, which cannot be filtered.")
    return ~mask if operator in ("ne", "not_in") else mask


def _split_alternatives(column: object, value: Any) -> list[Any]:
    is_label = isinstance(column, LabelColumn) and column.names.get_indices([value])[0] != UNKNOWN
    return value.split(LABEL_SEPARATOR) if isinstance(value, str) and not is_label else [value]


def _match_labels(name: str, column: LabelColumn, values: list[Any], unknown: list[str]) -> Mask:
    mask = np.zeros(len(column.codes.offsets) - 1, bool)
    offsets, item_indices = column.items_by_label
    texts = list(map(format_label, values))
    for text, code in zip(texts, column.names.get_indices(texts), strict=True):
        if code != UNKNOWN and offsets[code] < offsets[code + 1]:
            mask[item_indices[offsets[code] : offsets[code + 1]]] = True
        elif spelling := column.spellings.get(normalize_label(text)):
            remedy = f"Write {format_values([spelling])}."
            raise RecnsError(f"No item has {format_values([text])} in {name!r}. {remedy}")
        else:
            unknown.append(text)
    return mask


def _parse_boolean(name: str, value: object) -> bool:
    word = format_label(value).lower()
    if word not in column_names.YES | column_names.NO:
        raise RecnsError(f"The column {name!r} is true or false, not {format_values([value])}.")
    return word in column_names.YES


def _parse_number(name: str, column: NumberColumn, value: Any) -> float:
    with suppress(ValueError, OverflowError):
        if column.is_datetime and not isinstance(value, Real):
            return parse_iso_time(str(value))
        is_numeric = not column.is_datetime and not isinstance(value, bool)
        if is_numeric and not math.isnan(number := float(str(value))):
            return number
    example = "2026-03-01" if column.is_datetime else "19.5"
    raise RecnsError(
        f"The column {name!r} holds {get_type_name(column)}, and {format_values([value])} is not "
        f"one. Write it like {example}."
    )
