"""Reads a file, frame or matrix into `Events`.

`sources` opens it as DuckDB tables, `schema` resolves the role of each column, `projection` selects
those columns, `event_builder` streams them into arrays, and `outcomes` labels the events.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from recns.config.reading import LAYOUT_FIELDS, ReadOptions
from recns.data.events import Events
from recns.data.ids import Vocabulary
from recns.errors import RecnsError
from recns.io.event_builder import EventBuilder
from recns.io.schema import is_header
from recns.io.sources import open_tables
from recns.io.table import Connection

HEADER_REMEDY = (
    "The header must name an item and a user, session or order. Pass --user-col and --item-col, "
    "or --separator; without a header, --columns, or --format adjacency, mind or movielens."
)


def read_events(source: Any, options: ReadOptions, earlier: ReadOptions | None = None) -> Events:
    """`earlier` is the resolved schema of the log that `source` continues."""
    if isinstance(source, str | os.PathLike):  # the directory layout of the RecNS authors
        positives, impressions = Path(source, "train.txt"), Path(source, "train_exposed.txt")
        if os.path.isfile(positives) and os.path.isfile(impressions):
            source = positives
            options = options.model_copy(update={"format": "adjacency", "shown": impressions})
    inherited = {name for name, value in options if value is None and earlier is not None}
    options = options if earlier is None else earlier.merge(options)
    if sparse.issparse(source):
        events = replace(_read_matrix(source), read_options=options.without(["shown"]))
    else:
        plain = options.without(inherited.intersection(LAYOUT_FIELDS))
        is_plain = plain != options and _has_header(source, plain)
        events = _read_tables(source, plain if is_plain else options, inherited, False)
        if earlier is not None and events.read_options is not None:
            # The names of the first log stay: the usual names are recognized without them.
            kept = {name for name in inherited if name.endswith("_col") and getattr(earlier, name)}
            events = replace(events, read_options=earlier.merge(events.read_options.without(kept)))
    if options.shown is None:
        return events
    shown = _read_tables(options.shown, options, ReadOptions.model_fields, True)
    origin = f"{events.origin} {shown.origin}"
    if (events.timestamps is None) != (shown.timestamps is None):
        origin += " Only one of the two files has timestamps, so none are used."
    return replace(events.concatenate(shown), origin=origin)


def _connect(options: ReadOptions) -> Connection:
    return Connection(lambda cells: is_header(cells, options), HEADER_REMEDY, options.columns)


def _has_header(source: Any, options: ReadOptions) -> bool:
    with suppress(RecnsError), _connect(options) as connection:
        table = next(open_tables(connection, source, options))
        return table.has_header and connection.is_header(table.names)
    return False


def _read_tables(
    source: Any, options: ReadOptions, inherited: Collection[str], is_impressions: bool
) -> Events:
    builder = EventBuilder(options, inherited, is_impressions)
    with _connect(options) as connection:
        for table in open_tables(connection, source, options):
            builder.append_table(table)
    events = builder.build()
    pa.default_memory_pool().release_unused()
    return events


def _read_matrix(matrix: Any) -> Events:
    entries = sparse.coo_array(matrix)
    if entries.ndim != 2 or np.isnan(entries.data).any() or not entries.data.any():
        raise RecnsError("The matrix must be users x items, with a nonzero entry and no NaN.")
    users, items = (Vocabulary.from_strings(map(str, range(size)), True) for size in entries.shape)
    events = Events(users, items, entries.row, entries.col, (entries.data > 0).astype(np.int8))
    events = events.select_compact(entries.data != 0)
    convention = "Rows are users, entries above 0 are positives, and entries below 0 impressions."
    return replace(events, origin=f"Read the matrix: {events.summary()}. {convention}")
