"""Decodes event store records into `Events`, an `ItemTable` and tombstones."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from recns.config.reading import ReadOptions
from recns.data.events import COLUMN_DTYPES, DISLIKE, POSITIVE, VOCABULARIES, Events
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.item_columns import ItemColumn, VectorColumn, get_type_name
from recns.data.item_table import ItemTable
from recns.errors import RecnsError
from recns.io.label_mapping import find_low_ratings, get_explicit_outcomes, mask_unrated
from recns.kernels import Floats, Ints, Mask
from recns.model.erasure import hash_user_id
from recns.online.event_store import EventStoreRecord

logger = logging.getLogger(__name__)

Records = Iterable[EventStoreRecord]
Tombstones = dict[str, float]
CodeMaps = dict[str, dict[str | None, int]]
EventRow = tuple[Any, ...]
"""The values of ROW_COLUMNS, with ids as text, and perhaps then those of OPTIONAL_COLUMNS."""
ROW_COLUMNS = "users", "items", "outcomes", "timestamps", "event_types", "ratings"
OPTIONAL_COLUMNS = "sessions", "orders", "quantities", "prices"
TIEBREAK_SECONDS = 1e-6
"""The offset between the arrival times of one batch's events, which preserves their order."""
MAX_VECTOR_WIDTH = 4096
"""Changes may not widen an item's vector columns beyond this total, since each item pays for it."""


class StoredEvents(NamedTuple):
    events: Events
    """In order of arrival. A missing timestamp is replaced by `received_at`."""
    is_timestamp_missing: Mask
    received_at: Floats
    positions: Ints

    @classmethod
    def from_records(cls, records: Records, options: ReadOptions | None) -> "StoredEvents":
        code_maps: CodeMaps = {name: {None: UNKNOWN} for name in VOCABULARIES}
        chunks = [_to_columns(EventStoreRecord(0, "", 0, []), code_maps)]
        chunks += [_to_columns(record, code_maps) for record in records]
        *arrays, received_at, positions = map(np.concatenate, zip(*chunks, strict=True))
        fields: dict[str, Any] = dict(zip(ROW_COLUMNS + OPTIONAL_COLUMNS, arrays, strict=True))
        for name, field in VOCABULARIES.items():
            fields[field] = Vocabulary.from_strings(filter(None, code_maps[name]))
        for name in OPTIONAL_COLUMNS:
            if (fields[name] == UNKNOWN if name in VOCABULARIES else np.isnan(fields[name])).all():
                del fields[name]
        is_timestamp_missing = np.isnan(fields["timestamps"])
        fields["timestamps"] = np.where(is_timestamp_missing, received_at, fields["timestamps"])
        events = _apply_ratings(Events(**fields), options or ReadOptions())
        return cls(events, is_timestamp_missing, received_at, positions)

    @property
    def timestamps(self) -> Floats:
        assert self.events.timestamps is not None
        return self.events.timestamps

    def select(self, mask: Mask) -> "StoredEvents":
        if mask.all():
            return self
        arrays = self.is_timestamp_missing[mask], self.received_at[mask], self.positions[mask]
        return StoredEvents(self.events.select_compact(mask), *arrays)


def drop_deleted_rows(rows: list[EventRow], tombstones: Tombstones) -> list:
    """Drop the rows that are dated before their user's deletion."""
    user_ids = {row[0] for row in rows if row[0] is not None} if tombstones else ()
    deleted_at = {user: time for user in user_ids if (time := tombstones.get(hash_user_id(user)))}
    if not deleted_at:
        return rows
    return [
        row
        for row in rows
        if row[0] not in deleted_at or row[3] is None or row[3] > deleted_at[row[0]]
    ]


def match_columns(reference: Events, events: Events) -> Events:
    """Drop the columns that `reference` lacks, which would only tell a ranker an event's origin."""
    if reference.event_types is None:
        events = replace(events, event_types=None, event_type_names=reference.event_type_names)
    ratings = None if reference.ratings is None else events.ratings
    return replace(events, ratings=ratings, read_options=reference.read_options)


def build_item_table(records: Records, known_items: ItemTable) -> ItemTable:
    """Return each item's latest cells, without the columns that do not fit `known_items`."""
    rows: dict[str, dict[str, Any]] = {}
    for record in records:
        for row in record.rows:
            rows.setdefault(row["item_id"], {}).update(row)
    table = ItemTable.from_records(list(rows.values()))
    columns, merged_columns = dict(table.columns), dict(known_items.columns)
    for name, column in table.columns.items():
        known_name = known_items.find_column(name) or name
        try:
            check_vector_width(merged_columns | {known_name: column}, known_items)
            if get_type_name(known_items.columns.get(known_name, column)) != get_type_name(column):
                known_items.upsert(replace(table, columns={name: column}))
            if isinstance(column, VectorColumn):
                merged_columns[known_name] = column
        except RecnsError as error:
            logger.warning("Ignoring the event store's changes to column %r. %s", name, error)
            del columns[name]
    return replace(table, columns=columns)


def get_vector_width(columns: dict[str, ItemColumn]) -> int:
    vectors = (column for column in columns.values() if isinstance(column, VectorColumn))
    return sum(column.values.shape[1] for column in vectors)


def check_vector_width(columns: dict[str, ItemColumn], known_items: ItemTable) -> None:
    max_width = max(MAX_VECTOR_WIDTH, get_vector_width(known_items.columns))
    if (width := get_vector_width(columns)) > max_width:
        raise RecnsError(
            f"An item's vectors would have {width:,} values, and the limit is {max_width:,}. "
            "Shorten them, or train with them in --items."
        )


def _apply_ratings(events: Events, options: ReadOptions) -> Events:
    """Ratings are mapped to outcomes on reading, since models may differ in their thresholds."""
    outcomes, given = events.outcomes.copy(), events.get_column("ratings")
    ratings = mask_unrated(given, options)
    outcomes[find_low_ratings(ratings, options) & (outcomes == POSITIVE)] = DISLIKE
    for value, outcome in get_explicit_outcomes(options).items():
        with suppress(ValueError):  # the value is an event type, not a rating
            outcomes[(events.event_types == UNKNOWN) & (given == np.float32(value))] = outcome
    return replace(events, outcomes=outcomes, ratings=ratings, read_options=options)


def _to_columns(record: EventStoreRecord, code_maps: CodeMaps) -> list[Any]:
    names, count = ROW_COLUMNS + OPTIONAL_COLUMNS, len(record.rows)
    columns, arrays = list(zip_longest(*record.rows)), []
    for index, name in enumerate(names):
        values: Any = columns[index] if index < len(columns) else [None] * count
        if (codes := code_maps.get(name)) is not None:
            values = [codes.setdefault(text, len(codes) - 1) for text in values]
        arrays.append(np.array(values, COLUMN_DTYPES[name]))
    offsets = np.arange(1 - count, 1)
    return [*arrays, record.received_at + TIEBREAK_SECONDS * offsets, record.position + offsets]
