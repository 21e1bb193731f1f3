"""Item attributes, such as titles, categories, prices and availability."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from recns.data import column_names
from recns.data.ids import UNKNOWN, Vocabulary, format_id, normalize_ids
from recns.data.item_columns import (
    LABEL_SEPARATOR,
    Arrays,
    ItemColumn,
    LabelColumn,
    TextColumn,
    VectorColumn,
    decode_strings,
    encode_strings,
    format_label,
    get_type_name,
)
from recns.data.item_parsing import parse_column, unify_label_case
from recns.errors import RecnsError, format_values
from recns.kernels import Ints, Mask
from recns.limits import MAX_ID_BYTES

logger = logging.getLogger(__name__)

COLUMN_TYPES = {column_type.stored_type: column_type for column_type in get_args(ItemColumn)}


@dataclass(frozen=True, eq=False, repr=False)
class ItemTable:
    """One row per id. The title and availability columns are named `title` and `available`."""

    ids: Vocabulary
    columns: dict[str, ItemColumn]
    has_metadata: Mask
    """Which items had a row in the user's input."""
    null_masks: Mapping[str, Mask] = field(default_factory=dict)
    """The cells that were explicitly null, which `upsert` clears."""

    @classmethod
    def empty(cls) -> "ItemTable":
        return cls(Vocabulary.from_strings([]), {}, np.zeros(0, bool))

    @classmethod
    def from_titles(cls, titles: Mapping[Any, Any]) -> "ItemTable":
        return cls.from_columns(list(titles), {column_names.TITLE_COLUMN: list(titles.values())})

    @classmethod
    def from_records(cls, rows: Sequence[Mapping[str, Any]]) -> "ItemTable":
        """Build a table from JSON-style rows, whose keys may differ."""
        if not all(isinstance(row, Mapping) for row in rows):
            raise RecnsError('Each item must be a row such as {"item_id": 7, "title": "Kettle"}.')
        if not rows:
            return cls.empty()
        keys = list(dict.fromkeys(key for row in rows for key in row))
        id_index = column_names.find_id_column(list(map(str, keys)), column_names.ITEM)
        if id_index is None:
            raise RecnsError(f"The items have {format_values(keys)}, and no id. Call it 'item_id'.")
        id_key = keys.pop(id_index)
        cells = {str(name): [row.get(name) for row in rows] for name in keys}
        null_masks = {str(key): np.array([row.get(key, 0) is None for row in rows]) for key in keys}
        return cls.from_columns([row.get(id_key) for row in rows], cells, null_masks)

    @classmethod
    def from_columns(
        cls,
        ids: Sequence[Any],
        cells: Mapping[str, Sequence[Any] | ItemColumn],
        null_masks: Mapping[str, Mask] | None = None,
    ) -> "ItemTable":
        """Build a table. If an id has several rows, each cell takes the last value that is set."""
        types = set(map(type, ids))
        texts = ids if types <= {str} else [_format_scalar_id(raw_id) for raw_id in ids]
        if "" in texts:
            raise RecnsError(f"Row {texts.index('') + 1:,} of the items has no id. Give it one.")
        if max(map(len, texts), default=0) > MAX_ID_BYTES:
            raise RecnsError(f"An item's id is longer than {MAX_ID_BYTES}. Check the id column.")
        texts = normalize_ids(texts, "the items")
        is_integer = bool not in types and all(issubclass(t, int | np.integer) for t in types)
        distinct = Vocabulary.from_strings(dict.fromkeys(texts), is_integer)
        names = column_names.map_item_columns(cells)
        columns = {
            names[name]: data if isinstance(data, ItemColumn) else parse_column(names[name], data)
            for name, data in cells.items()
        }
        null_masks = {names[name]: mask for name, mask in (null_masks or {}).items()}
        if len(distinct) < len(texts):
            logger.warning("%d rows of the items repeat an id.", len(texts) - len(distinct))
            indices = distinct.get_indices(texts)
            for name, column in columns.items():
                set_rows = np.flatnonzero(column.is_present | null_masks.get(name, False))
                rows = np.full(len(distinct), UNKNOWN)
                np.maximum.at(rows, indices[set_rows], set_rows)
                columns[name], null_masks[name] = column.take(rows), rows != UNKNOWN
        return cls(distinct, columns, np.ones(len(distinct), bool), null_masks)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<ItemTable: {self.describe()}>"

    def describe(self) -> str:
        parts = [f"{self.has_metadata.sum():,} items"]
        for name, column in self.columns.items():
            parts.append(f"{format_values([name])} ({get_type_name(column)})")
        return ", ".join(parts)

    @cached_property
    def titles(self) -> NDArray[np.object_]:
        column = self.columns.get(column_names.TITLE_COLUMN)
        return column.values if isinstance(column, TextColumn) else np.full(len(self), "", object)

    @cached_property
    def available(self) -> Mask:
        mask = np.ones(len(self), bool)
        if isinstance(column := self.columns.get(column_names.AVAILABLE_COLUMN), LabelColumn):
            mask[column.items_by_label.take(column.names.get_indices(["false"]))[0].values] = False
        return mask

    def get_record(self, index: int) -> dict[str, Any]:
        """Return a JSON-compatible row: labels as lists, dates as ISO text, missing as None."""
        cells = {name: column.get_value(index) for name, column in self.columns.items()}
        if column_names.AVAILABLE_COLUMN in cells:
            cells[column_names.AVAILABLE_COLUMN] = bool(self.available[index])
        return {"item_id": self.ids[[index]].raw.tolist()[0], **cells}

    def restore_leading_zeros(self, item_ids: Vocabulary) -> "ItemTable":
        """Return this table with the leading zeros that `item_ids` has."""
        return replace(self, ids=item_ids.restore_leading_zeros(self.ids, "the items"))

    def reindex(self, item_ids: Vocabulary) -> "ItemTable":
        """Return one row for each of `item_ids`, in order."""
        if item_ids is self.ids:
            return self
        rows = self.restore_leading_zeros(item_ids).ids.get_indices(item_ids.strings)
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return ItemTable(item_ids, columns, np.append(self.has_metadata, False)[rows])

    def upsert(self, other: "ItemTable") -> "ItemTable":
        """Append the new items of `other`, and apply its present and null cells."""
        other = other.restore_leading_zeros(self.ids)
        ids = self.ids.union(other.ids) if len(self) else other.ids
        indices = self.ids.get_indices(other.ids.strings)
        indices[indices == UNKNOWN] = np.arange(len(self), len(ids))
        old_rows = np.append(np.arange(len(self)), np.full(len(ids) - len(self), UNKNOWN))
        columns = dict(self.columns)
        if len(ids) > len(self):
            columns = {name: column.take(old_rows) for name, column in columns.items()}
        for other_name, column in other.columns.items():
            name = self.find_column(other_name) or other_name
            rows = np.flatnonzero(column.is_present | other.null_masks.get(other_name, False))
            old, new = columns.get(name), column.take(rows)
            columns[name] = _assign_rows(name, old, new, indices[rows], len(ids))
        has_metadata = np.append(self.has_metadata, False)[old_rows]
        has_metadata[indices] |= other.has_metadata
        return ItemTable(ids, columns, has_metadata)

    def find_column(self, name: str) -> str | None:
        """Return the column name that matches `name`, ignoring case and separators."""
        normalized = column_names.normalize_name(name)
        matches = (key for key in self.columns if column_names.normalize_name(key) == normalized)
        return name if name in self.columns else next(matches, None)

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return the JSON document and the arrays that `from_arrays` takes."""
        arrays = {"ids": encode_strings(self.ids.strings), "described": self.has_metadata}
        for index, column in enumerate(self.columns.values()):
            arrays |= {f"{index}.{key}": array for key, array in column.to_arrays().items()}
        columns = [[name, column.stored_type] for name, column in self.columns.items()]
        return {"integers": self.ids.is_integer, "columns": columns}, arrays

    @classmethod
    def from_arrays(cls, document: Mapping[str, Any], arrays: Arrays) -> "ItemTable":
        try:
            ids = Vocabulary(decode_strings(arrays["ids"]), bool(document["integers"]))
            columns = {}
            for index, (name, stored_type) in enumerate(document["columns"]):
                keys = [key for key in arrays if key.startswith(f"{index}.")]
                column_arrays = {key.partition(".")[2]: arrays[key] for key in keys}
                columns[str(name)] = COLUMN_TYPES[stored_type].from_arrays(column_arrays)
            has_metadata = arrays["described"].astype(bool, casting="no")
            masks = has_metadata, *(column.is_present for column in columns.values())
            if any(mask.shape != (len(ids),) for mask in masks):
                raise ValueError("its columns differ in length")
        except (LookupError, TypeError, ValueError) as error:
            raise RecnsError(f"The saved item table is damaged ({error}). Use a copy.") from None
        return cls(ids, columns, has_metadata)


def _format_scalar_id(raw_id: object) -> str:
    """Return "" for a missing or non-scalar id."""
    is_scalar = isinstance(raw_id, str) or not isinstance(raw_id, Iterable)
    return format_id(raw_id) if is_scalar and raw_id is not None and raw_id == raw_id else ""


def _assign_rows(
    name: str, old: ItemColumn | None, new: ItemColumn, indices: Ints, row_count: int
) -> ItemColumn:
    """Return `old` with `new` at `indices`. Replacing all values can change the column type."""
    rows = np.full(row_count, UNKNOWN)
    rows[indices] = np.arange(len(indices))
    replaces_all = old is not None and new.is_present.any() and not old.is_present[rows < 0].any()
    if old is None or (replaces_all and get_type_name(old) != get_type_name(new)):
        return new.take(rows)
    converted: Any = unify_label_case(name, _cast_column(name, new, old), old)
    return old.extend(converted).take(np.where(rows < 0, np.arange(row_count), row_count + rows))


def _cast_column(name: str, new: ItemColumn, old: ItemColumn) -> ItemColumn:
    """Convert `new` to the type of `old`, because a few rows are weak evidence of a type."""
    row_count = len(new.is_present)
    if get_type_name(new) == get_type_name(old):
        return new
    if not new.is_present.any():
        return old.take(np.full(row_count, UNKNOWN))
    values = [new.get_value(row) for row in range(row_count)]
    if not isinstance(old, TextColumn | LabelColumn) or isinstance(new, VectorColumn):
        raise RecnsError(
            f"The item column {name!r} holds {get_type_name(old)}, and the new rows have "
            f"{get_type_name(new)}, such as {format_values(values[:3])}. Correct them, or give "
            "that column for every item."
        )
    labels: list[Any] = [
        value if isinstance(value, list) else [] if value is None else [format_label(value)]
        for value in values
    ]
    if isinstance(old, LabelColumn):
        return LabelColumn.from_lists(labels)
    return TextColumn.from_strings(map(LABEL_SEPARATOR.join, labels))
