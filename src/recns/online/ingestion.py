"""Validates posted events and items, and converts them to event store rows."""

import hashlib
import json
import logging
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from recns.config.reading import ReadOptions
from recns.config.splits import DAY
from recns.data import column_names
from recns.data.events import DISLIKE, IMPRESSION_ONLY, POSITIVE, RETURN, Events
from recns.data.ids import UNKNOWN, Vocabulary, format_id
from recns.data.item_columns import VectorColumn
from recns.data.item_parsing import parse_column
from recns.data.item_table import ItemTable
from recns.data.timeline import Timeline
from recns.data.times import MIN_UNIX_SECONDS, convert_to_seconds, parse_iso_time
from recns.errors import RecnsError, format_values
from recns.io import label_mapping
from recns.io.column_builders import AMBIGUOUS_PLACEHOLDERS, ANONYMOUS_IDS, PLACEHOLDERS
from recns.io.label_mapping import CLICKS, VIEWS, matches_keywords, normalize_value
from recns.online.state import OnlineModelState
from recns.online.stored_events import (
    MAX_VECTOR_WIDTH,
    EventRow,
    check_vector_width,
    drop_deleted_rows,
    get_vector_width,
)

logger = logging.getLogger(__name__)

Batch = Sequence[Mapping[str, Any]]
GROUP_FIELDS = "session_id", "order_id"
RETRY_WINDOW_SECONDS = 60
MAX_ITEM_COLUMNS = 200
MAX_CELL_CHARACTERS = 1 << 16
MAX_ADDED_VECTOR_VALUES = 1 << 26
"""Bounds the growth of item_count * vector_width since the last update, to 256 MiB of float32."""


def build_event_rows(state: OnlineModelState, events: Batch) -> list[EventRow]:
    """Interpret `events` with the read options and event types of the training log."""
    trained = state.trained.events
    options = trained.read_options or ReadOptions()
    users, items, labels, ratings, timestamps = (
        [event.get(field) for event in events]
        for field in ("user_id", "item_id", "event", "rating", "timestamp")
    )
    user_ids = _normalize_ids(trained.user_ids, set(users) - {None}, "the users")
    anonymous_ids = _find_anonymous_ids(set(user_ids.values()), trained)
    user_ids = {raw_id: text for raw_id, text in user_ids.items() if text not in anonymous_ids}
    item_ids = _normalize_ids(state.events.item_ids, set(items), "the items")
    event_types = {label: normalize_value(format_id(label)) for label in set(labels) - {None, ""}}
    outcomes = {label: _get_outcome(name, trained) for label, name in event_types.items()}
    if options.rating_top is None and set(ratings) != {None}:
        logger.warning("The training log had no ratings, so a low rating is not a dislike.")
    rows = zip(
        map(user_ids.get, users),
        [item_ids[item] for item in items],
        [outcomes.get(label, POSITIVE) for label in labels],
        _parse_timestamps(timestamps, state.timeline),
        map(event_types.get, labels),
        ratings,
        strict=True,
    )
    complete_rows = list(map(_add_optional_fields, rows, events))
    return drop_deleted_rows(complete_rows, state.tombstones)


def compute_retry_key(
    events: Batch, rows: list[EventRow], idempotency_key: str | None
) -> tuple[str | None, float]:
    """Return a hash of the batch, and the time from which an equal batch counts as a retry.

    Without a key or timestamps, an equal batch may be new events, and an anonymous one usually is.
    """
    has_timestamps = all(event.get("timestamp") is not None for event in events)
    is_unique = idempotency_key is not None or has_timestamps
    if not is_unique and all(row[0] is None and not any(row[6:8]) for row in rows):
        return None, 0
    key = hashlib.sha256(json.dumps([idempotency_key, events]).encode()).hexdigest()[:32]
    return key, 0 if is_unique else time.time() - RETRY_WINDOW_SECONDS


def build_item_rows(state: OnlineModelState, rows: Batch) -> list[dict[str, Any]]:
    """Convert `rows` to the model's column types, so that separate batches stay compatible."""
    items, keys = state.items, list(dict.fromkeys(key for row in rows for key in row))
    if len({*items.columns, *keys}) > MAX_ITEM_COLUMNS:
        raise RecnsError(f"Items may have {MAX_ITEM_COLUMNS} columns at most. Remove some.")
    _check_cell_sizes(rows, max(MAX_VECTOR_WIDTH, get_vector_width(items.columns)))
    id_key = keys.pop(column_names.find_id_column(keys, column_names.ITEM) or 0) if keys else ""
    indices = items.ids.get_indices([format_id(row.get(id_key)) for row in rows])
    _check_vector_growth(state, rows, new_item_count=int((indices == UNKNOWN).sum()))
    merged = items.upsert(ItemTable.from_records(rows))
    mapped_names = column_names.map_item_columns(keys).items()
    names = {key: merged.find_column(name) or name for key, name in mapped_names}
    id_by_raw_id = _normalize_ids(merged.ids, {row[id_key] for row in rows}, "the items")
    item_ids = [id_by_raw_id[row[id_key]] for row in rows]
    records = map(merged.get_record, merged.ids.get_indices(item_ids))
    return [
        {names[key]: record[names[key]] for key in row if key != id_key} | {"item_id": item_id}
        for row, record, item_id in zip(rows, records, item_ids, strict=True)
    ]


def _check_cell_sizes(rows: Batch, max_length: int) -> None:
    for name, cell in (pair for row in rows for pair in row.items()):
        parts = cell if isinstance(cell, list) else [cell]
        is_list_literal = isinstance(cell, str) and cell.startswith("[") and cell.endswith("]")
        length = cell.count(",") + 1 if is_list_literal else len(parts)
        character_count = sum(len(str(part)) for part in parts if not isinstance(part, float))
        if length > max_length or character_count > MAX_CELL_CHARACTERS:
            raise RecnsError(
                f"A cell in column {format_values([name])} exceeds the limit of {max_length:,} "
                f"values or {MAX_CELL_CHARACTERS:,} characters. Shorten it."
            )


def _check_vector_growth(state: OnlineModelState, rows: Batch, new_item_count: int) -> None:
    """Vector columns are dense, so they are sized, one at a time, before a table is built."""
    items, trained, columns = state.items, state.trained.items, dict(state.items.columns)
    for name in {name for row in rows for name in row}:
        cells = [row[name] for row in rows if str(row.get(name)).startswith("[")]
        if cells and isinstance(column := parse_column(name, cells), VectorColumn):
            columns[items.find_column(name) or name] = column
            check_vector_width(columns, items)
    value_count = (len(items) + new_item_count) * get_vector_width(columns)
    is_growing = value_count > len(items) * get_vector_width(items.columns)
    growth = value_count - len(trained) * get_vector_width(trained.columns)
    if is_growing and growth > MAX_ADDED_VECTOR_VALUES:
        raise RecnsError(
            f"Item changes would add {growth:,} vector values to the model, and the limit between "
            f"updates is {MAX_ADDED_VECTOR_VALUES:,}. Run `recns update`, with --items for vectors."
        )


def _normalize_ids(known: Vocabulary, raw_ids: set[Any], description: str) -> dict[Any, str]:
    """Map each raw id to its text, using the spelling in `known` if there is one."""
    vocabulary = Vocabulary.from_strings(map(format_id, raw_ids))
    texts = known.restore_leading_zeros(vocabulary, description, distinct=False).strings
    indices = known.get_indices(texts)
    texts, is_known = texts.copy(), indices != UNKNOWN
    texts[is_known] = known.strings[indices[is_known]]
    return dict(zip(raw_ids, texts, strict=True))


def _find_anonymous_ids(ids: set[str], trained: Events) -> set[str]:
    """Return the ids that stand for no id, as they would in the training log."""
    options = trained.read_options or ReadOptions()
    placeholders = {text for text in ids if text.lower() in ANONYMOUS_IDS}
    if placeholders and not _has_integer_user_ids(trained):
        placeholders = {text for text in placeholders if text.lower() not in AMBIGUOUS_PLACEHOLDERS}
    return placeholders.difference(options.literal_ids or ()) | {"", *(options.guest_values or ())}


@lru_cache(1)
def _has_integer_user_ids(trained: Events) -> bool:
    return all(text.removeprefix("-").isdecimal() for text in trained.user_ids.strings)


def _add_optional_fields(row: EventRow, event: Mapping[str, Any]) -> EventRow:
    """Append the session, order, quantity and price, if there is any. Quantities are positive."""
    ids = (format_id(event[key]) if event.get(key) is not None else "" for key in GROUP_FIELDS)
    session, order = (None if text.lower() in ("", *PLACEHOLDERS) else text for text in ids)
    quantity, price = event.get("quantity"), event.get("price")
    if quantity is not None and quantity < 0:
        row, quantity = (*row[:2], RETURN, *row[3:]), -quantity
    fields = session, order, quantity, price
    return row if fields == (None,) * 4 else (*row, *fields)


def _get_outcome(event_type: str, trained: Events) -> int:
    options = trained.read_options or ReadOptions()
    outcomes = _get_trained_outcomes(trained) | label_mapping.get_explicit_outcomes(options)
    if event_type in outcomes:
        return outcomes[event_type]
    positive_types = [normalize_value(value) for value in options.click_values or ()]
    is_ambiguous_view = (
        matches_keywords(event_type, VIEWS)
        and any(matches_keywords(name, CLICKS) for name in positive_types)
        and not any(matches_keywords(name, VIEWS) for name in positive_types)
    )
    if is_ambiguous_view or (outcome := label_mapping.infer_outcome(event_type)) is None:
        known = dict.fromkeys([*trained.event_type_names.strings, "click", "impression", "dislike"])
        raise RecnsError(
            f"The event type {format_values([event_type])} is unknown. Send one such as "
            f"{format_values(known)}, or train with --click-values, --shown-values or "
            "--dislike-values."
        )
    return outcome


@lru_cache(1)
def _get_trained_outcomes(trained: Events) -> dict[str, int]:
    """An event type is positive if any of its events is, and a dislike only if all are."""
    outcomes: dict[str, int] = {}
    if trained.event_types is not None:
        for outcome in (RETURN, DISLIKE, IMPRESSION_ONLY, POSITIVE):
            codes = np.setdiff1d(trained.event_types[trained.outcomes == outcome], UNKNOWN)
            outcomes |= dict.fromkeys(trained.event_type_names.strings[codes], outcome)
    return outcomes


def _parse_timestamps(values: list[Any], timeline: Timeline) -> list[float | None]:
    numbers = [_parse_timestamp(value) for value in values if value is not None]
    times = convert_to_seconds(np.array(numbers), "the events")
    latest, tomorrow = times.max(initial=-np.inf), time.time() + DAY
    if timeline.kind == "clock" and not timeline.is_unix_time and latest >= MIN_UNIX_SECONDS:
        raise RecnsError(
            f"The model's timestamps are plain numbers such as {timeline.format_time(timeline.now)}"
            ", not dates. Send such a number, or no timestamp."
        )
    if latest > (tomorrow if timeline.now < tomorrow else timeline.now + 366 * DAY):
        raise RecnsError(f"The timestamp {latest:.15g} is far in the future. Correct or omit it.")
    seconds = iter(times.tolist())
    return [None if value is None else next(seconds) for value in values]


def _parse_timestamp(value: float | str) -> float:
    try:
        is_number = not isinstance(value, str) or value.replace(".", "", 1).isdecimal()
        return float(value) if is_number else parse_iso_time(str(value))
    except (ValueError, OverflowError):
        raise RecnsError(
            f"The timestamp {format_values([value])} is invalid. Use ISO 8601, such as "
            "2026-03-14T09:30:00+01:00, or seconds since 1970."
        ) from None
