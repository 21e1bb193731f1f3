"""Streams tables into the arrays of `Events`."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recns.config.reading import NONE, VALUE_FIELDS, ReadOptions
from recns.data.column_names import ITEM_LIST, NO, YES
from recns.data.events import ANONYMOUS_USER, IMPRESSION_ONLY, POSITIVE, Events
from recns.data.ids import Vocabulary
from recns.data.ordering import is_plausibly_chronological
from recns.errors import RecnsError, format_values
from recns.io import column_builders as builders
from recns.io.label_mapping import CLICKS, IMPRESSIONS, normalize_value
from recns.io.outcomes import OutcomeResolver
from recns.io.projection import select_roles
from recns.io.schema import CATEGORY_ROLES, ID_ROLES, NUMBER_ROLES, Schema, resolve_schema
from recns.io.table import RowBatch, Table
from recns.kernels import Ints
from recns.limits import MAX_ROWS, check_memory

BATCH_ROWS = 1 << 21
BYTES_PER_ROW = 40
"""The memory that a row needs after reading, for concatenation and deduplication."""
ROLES_BY_OPTION = {
    **dict.fromkeys(VALUE_FIELDS, (*CATEGORY_ROLES, "rating")),
    **dict.fromkeys(["rating_top", "rating_bottom", "unrated_values"], ("rating",)),
    **dict.fromkeys(["time_unit", "date_order"], ("time",)),
    "clicked_type": ("clicked",),
    "decimal": NUMBER_ROLES,
}
"""An option has no effect on a table with none of these roles."""


class EventBuilder:
    def __init__(
        self, options: ReadOptions, inherited: Collection[str], is_impressions: bool
    ) -> None:
        self.options, self.inherited, self.is_impressions = options, inherited, is_impressions
        self.ids: dict[str, builders.IdBuilder] = defaultdict(builders.IdBuilder)
        self.categories: dict[str, builders.CategoryBuilder] = defaultdict(builders.CategoryBuilder)
        self.numbers = defaultdict[str, Any](lambda: builders.NumberBuilder(options.decimal))
        self.times = builders.TimeBuilder(options.date_order, options.time_unit)
        self.default_outcomes: list[Ints] = []
        self.tables: list[tuple[Table, Schema]] = []
        self.skipped: Counter[str] = Counter()
        self.row_count = 0

    def append_table(self, table: Table) -> None:
        table = _unnest_items(table)
        schema = resolve_schema(table, self.options, self.inherited, self.is_impressions)
        self.tables.append((table, schema))
        if difference := _get_roles(schema) ^ _get_roles(self.tables[0][1]):
            raise RecnsError(
                f"Only one of {self.tables[0][0].source} and {table.source} has a column for "
                f"{format_values(sorted(difference))}. Pass --{min(difference)}-col none, "
                "or pass a file of impressions as --shown."
            )
        offset = 0
        rows = select_roles(table, schema, self.options.list_separator)
        for cells in rows.to_arrow_reader(BATCH_ROWS):
            kept = np.flatnonzero(~cells["is_blank"].to_numpy(zero_copy_only=False))
            filled = cells if len(kept) == len(cells) else cells.take(kept)
            self._append_batch(RowBatch(table, filled, offset + 1 + kept), schema)
            offset += len(cells)
            self.skipped["no data or a repeated header"] += len(cells) - len(kept)
        table.validate_row_count(offset)

    def _append_batch(self, batch: RowBatch, schema: Schema) -> None:
        items, rows, outcomes = self._select_items(batch, schema)
        if not len(rows):
            return
        self.row_count += len(rows)
        if self.row_count > MAX_ROWS:
            raise RecnsError(f"The log has more than {MAX_ROWS:,} rows. Use a subset of it.")
        job = f"A log of {self.row_count:,} rows or more"
        check_memory(self.row_count * BYTES_PER_ROW, job, "Use a subset of it.")
        self.default_outcomes.append(outcomes)
        for role, column in schema.columns.items():
            cells = batch.cells[role]
            if role in ID_ROLES:
                ids = items if role == "item" else _take_ids(cells, rows)
                self.ids[role].append(batch, column, ids, rows)
            elif role != "clicked_items":
                builder = self.numbers[role] if role in NUMBER_ROLES else self.categories[role]
                builder.append(batch, column, cells, rows)
        if schema.time_columns:
            self.times.append(batch, schema.time_columns[0], rows)

    def _select_items(self, batch: RowBatch, schema: Schema) -> tuple[Any, Ints, Ints]:
        """Return each event's encoded item, row in the batch, and default outcome."""
        items, rows = batch.cells["item"], np.arange(len(batch.cells))
        first_positive = len(rows) if self.is_impressions else 0
        if pa.types.is_nested(items.type):
            lists = [items]
            if "clicked_items" in schema.columns:
                _reject_label_lists(batch, schema.columns["clicked_items"])
                lists.append(batch.cells["clicked_items"])
            parents = [pc.list_parent_indices(column).to_numpy() for column in lists]
            rows, items = np.concatenate(parents), pa.concat_arrays([c.flatten() for c in lists])
            self.skipped["no item"] += len(batch.cells) - int(np.count_nonzero(np.bincount(rows)))
            first_positive = len(parents[0]) if self.is_impressions or len(lists) > 1 else 0
        if items.null_count and not schema.columns.keys() & {"event", "order"}:
            row = rows[pc.index(items.is_null(), True).as_py()]
            raise RecnsError(
                f"{batch.format_location(row, schema.columns['item'])}: the id is empty. "
                "Correct the row, or export the file again if it is truncated."
            )
        encoded, outcomes = builders.encode_ids(items), np.full(len(rows), POSITIVE, np.int8)
        outcomes[:first_positive] = IMPRESSION_ONLY
        literal = self.options.literal_ids or ()
        missing = builders.find_placeholders(encoded.dictionary, builders.PLACEHOLDERS, literal)
        if not missing and not items.null_count:
            return encoded, rows, outcomes
        kept = ~pc.is_in(items, pa.array([None, *missing], items.type)).to_numpy(False)
        self.skipped["no item"] += items.null_count
        reason = f"the item placeholder {format_values(missing)} (--literal-ids)"
        self.skipped[reason] += np.count_nonzero(~kept) - items.null_count
        return builders.encode_ids(items.filter(kept)), rows[kept], outcomes[kept]

    def build(self) -> Events:
        table, schema = self.tables[0]
        source = table.source + f" and {len(self.tables) - 1} more" * (len(self.tables) > 1)
        if not self.row_count:
            raise RecnsError(f"There are no rows with an item in {source}. Export it again.")
        notes = [f"Rows skipped with {key}: {count:,}." for key, count in (+self.skipped).items()]
        notes += dict.fromkeys(note for other, _ in self.tables for note in other.notes)
        fields: dict[str, Any] = {"user_ids": Vocabulary.from_strings([])}
        resolved: dict[str, Any] = {"shown": None, **schema.to_options(table)}
        literal = self.options.literal_ids or ()
        for role, builder in self.ids.items():
            ids = builder.merge_dictionaries(source)
            words = () if role == "item" else builders.ANONYMOUS_IDS
            missing = builders.find_placeholders(ids, words, literal)
            if role == "user":
                missing += ["0"] if "0" not in literal and self._is_zero_anonymous() else []
                if missing:
                    notes.append(f"Anonymous user ids (--literal-ids): {format_values(missing)}.")
                guests = {*missing, *(self.options.guest_values or ())}
                missing = sorted(guests.difference(literal))
                resolved["guest_values"] = tuple(missing) or None
            fields[f"{role}_ids"], fields[f"{role}s"] = builder.build(ids, missing)
        if "users" not in fields:
            fields["users"] = np.full(self.row_count, ANONYMOUS_USER, np.int32)
            notes.append("There is no user column (--user-col), so every event is anonymous.")
        if schema.time_columns:
            fields["timestamps"] = self.times.build(source)
            resolved["date_order"] = self.times.date_order
            notes += [f"Time unit: {self.times.unit}."] if self.times.unit else []
            notes += [f"Date order: {order}."] if (order := self.times.date_order) else []
        resolver = OutcomeResolver(schema, self.options, source)
        outcomes = np.concatenate(self.default_outcomes)
        fields |= resolver.resolve(outcomes, self.categories, self.numbers, fields.get("orders"))
        if self.options.clicked_col == NONE and not schema.columns.keys() & {"event", "rating"}:
            # That option described these columns. A later file may have its own click column.
            unused = tuple(table.names[column] for column in schema.get_unused_columns(table))
            resolved |= {"clicked_col": None, "ignore_cols": unused or None}
        notes += resolver.notes + [
            f"--{name.replace('_', '-')} applies to no column."
            for name, roles in ROLES_BY_OPTION.items()
            if getattr(self.options, name) is not None
            and name not in self.inherited
            and _get_roles(schema).isdisjoint(roles)
        ]
        events = Events(**fields, read_options=resolver.options.model_copy(update=resolved))
        # Two files do not say how their items interleave.
        is_sequence = self.options.time_col != NONE and self.options.shown is None
        is_sequence &= all(other.is_adjacency for other, _ in self.tables)
        if is_sequence and is_plausibly_chronological(events.users, events.items):
            events = replace(events, is_ordered=True)
            notes.append("Each user's items count as oldest first, unless --time-col is none.")
        name = source.encode(errors="surrogateescape").decode(errors="backslashreplace")
        summary = f"Read {name}: {events.summary()}. Columns: {schema.describe(table)}."
        return replace(events, origin=" ".join([summary, *notes]))

    def _is_zero_anonymous(self) -> bool:
        """WooCommerce writes customer 0 for every guest order, which makes it the most frequent."""
        table, schema = self.tables[0]
        is_customer = "customer" in table.names[schema.columns["user"]].lower()
        if not is_customer or "order" not in schema.columns:
            return False
        counts = pc.value_counts(self.ids["user"].chunks[0].dictionary_decode())
        return counts.field("values")[counts.field("counts").to_numpy().argmax()].as_py() == "0"


def _take_ids(cells: pa.Array, rows: Ints) -> pa.DictionaryArray:
    """Encode before repeating, and keep the ids of skipped rows out of the dictionary."""
    if len(rows) == len(cells) and (np.diff(rows) == 1).all():
        return builders.encode_ids(cells)
    is_used = np.bincount(rows, minlength=len(cells)) > 0
    return builders.encode_ids(cells.filter(is_used)).take((np.cumsum(is_used) - 1)[rows])


def _get_roles(schema: Schema) -> set[str]:
    return {*schema.columns, *["time"] * bool(schema.time_columns)} - {"clicked_items"}


def _unnest_items(table: Table) -> Table:
    """Expand a list of item records, as in GA4 and Shopify JSON, to one row for each record."""
    for n in table.find_columns(ITEM_LIST):
        if table.is_list(n) and str(table.types[n]).startswith("STRUCT"):
            records = f"unnest(CASE WHEN len(c{n}) > 0 THEN c{n} ELSE [NULL] END)"
            return replace(table, relation=table.relation.project(f"* REPLACE ({records} AS c{n})"))
    return table


def _reject_label_lists(batch: RowBatch, column: int) -> None:
    """Beside a list of impressions, [1, 0] may flag the clicks and not name two items."""
    shown, clicked = batch.cells["item"].flatten(), batch.cells["clicked_items"].flatten()
    values = clicked.unique()
    words = {normalize_value(str(value)) for value in values[:3]}
    is_labels = 0 < len(values) <= 2 and words <= YES | NO | CLICKS | IMPRESSIONS
    if is_labels and (len(shown) == len(clicked) or not pc.all(pc.is_in(values, shown)).as_py()):
        raise RecnsError(
            f"{batch.format_location(0, column)} holds labels, not the ids of clicked items. "
            "Give each impression its own row."
        )
