"""The event log: one row for each positive, impression, dislike or return."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from recns.config.reading import ReadOptions
from recns.config.splits import TEST_FRACTION, SplitMethod
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.ordering import get_group_positions
from recns.data.splitting import SplitInput, TimeLike, select_held_out
from recns.data.times import format_time_range
from recns.errors import format_values
from recns.kernels import Floats, Ints, Mask

if TYPE_CHECKING:
    import pandas as pd

POSITIVE, IMPRESSION_ONLY, DISLIKE, RETURN = 1, 0, -1, -2
ANONYMOUS_USER = UNKNOWN
BATCH_ROWS = 1 << 20
NO_IDS = Vocabulary.from_strings([])
VOCABULARIES = {"users": "user_ids", "items": "item_ids", "event_types": "event_type_names"}
VOCABULARIES |= {"sessions": "session_ids", "orders": "order_ids"}
"""For each column of indices, the field that holds its ids."""
COLUMN_DTYPES = dict.fromkeys(VOCABULARIES, "i4") | {"outcomes": "i1", "timestamps": "f8"}
COLUMN_DTYPES |= dict.fromkeys(["ratings", "quantities", "prices"], "f4")


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Rows in columns. A missing index is UNKNOWN, and a missing number is NaN."""

    user_ids: Vocabulary
    item_ids: Vocabulary
    users: Ints
    items: Ints
    outcomes: Ints
    timestamps: Floats | None = None
    event_types: Ints | None = None
    event_type_names: Vocabulary = NO_IDS
    ratings: Floats | None = None
    origin: str = ""
    """How the columns were read, or how the rows were split."""
    read_options: ReadOptions | None = None
    """The options that read later rows of this log to the same meaning."""
    is_ordered: bool = False
    """Whether each user's rows are oldest first. Timestamps are then only sequence positions."""
    quantities: Floats | None = None
    prices: Floats | None = None
    sessions: Ints | None = None
    session_ids: Vocabulary = NO_IDS
    orders: Ints | None = None
    order_ids: Vocabulary = NO_IDS

    def __len__(self) -> int:
        return len(self.users)

    def __repr__(self) -> str:
        users, items = len(self.user_ids), len(self.item_ids)
        return f"<Events: {len(self):,} rows, {users:,} users, {items:,} items>"

    @property
    def clicked(self) -> Mask:
        return self.outcomes == POSITIVE

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        """The columns that this log has, by field name."""
        values = vars(self)
        return {name: values[name] for name in COLUMN_DTYPES if values[name] is not None}

    def summary(self) -> str:
        """Describe the rows, users, items, event types and time range."""
        names = "return", "dislike", "impression", "positive"
        counts = dict(zip(names, np.bincount(self.outcomes - RETURN, minlength=4), strict=True))
        outcomes = (format_count(counts[name], name) for name in names[::-1] if counts[name])
        parts = [
            f"{format_count(len(self), 'row')} ({', '.join(outcomes)})",
            format_count(len(self.user_ids), "user"),
            format_count(len(self.item_ids), "item"),
            format_count(np.count_nonzero(self.users == ANONYMOUS_USER), "anonymous row"),
        ]
        if self.event_types is not None:
            parts.append(f"event types {format_values(self.event_type_names.strings)}")
        if self.timestamps is None or not len(self):
            return ", ".join([*parts, "no times"])
        return ", ".join([*parts, format_time_range(self.timestamps)])

    def split(
        self,
        fraction: float = TEST_FRACTION,
        by: SplitMethod = "auto",
        *,
        seed: int = 0,
        cut: TimeLike | None = None,
    ) -> tuple["Events", "Events"]:
        """Split the rows into (train, test), with about `fraction` of the positives in test.

        `by` is "last" (each user's latest rows), "random" (for each user), "time" (one cutoff for
        all, at `cut` if given) or "auto": "time" if the timestamps are a shared clock, "last" if
        they only order each user's rows, and otherwise "random". An anonymous session or order is
        split like a user.
        """
        events = self.with_sequence_positions() if by == "last" else self
        events = replace(events, is_ordered=events.is_ordered and events.timestamps is not None)
        test_mask, name = select_held_out(events.to_split_input(), fraction, by, seed, cut)
        return events.select_compact(~test_mask, name), events.select_compact(test_mask, name)

    def with_sequence_positions(self) -> "Events":
        """If the rows are ordered and have no timestamps, use their positions as timestamps."""
        if not self.is_ordered or self.timestamps is not None:
            return self
        return replace(self, timestamps=get_group_positions(self.users).astype(float))

    def to_split_input(self) -> SplitInput:
        shape = len(self.user_ids), len(self.item_ids)
        groups = self.sessions, self.orders
        return SplitInput(self.users, self.items, self.clicked, self.timestamps, shape, groups)

    def select(self, rows: Mask | Ints | slice) -> "Events":
        """Return some rows, with the same vocabularies."""
        columns: dict[str, Any] = {name: column[rows] for name, column in self.columns.items()}
        return Events(**vars(self) | columns)

    def select_compact(self, rows: Mask | Ints | slice, origin: str = "") -> "Events":
        """Return some rows, with only the ids that they use."""
        events, changes = self.select(rows), dict[str, Any](origin=origin)
        for name in events.columns.keys() & VOCABULARIES.keys() - {"event_types"}:
            ids, indices = getattr(events, VOCABULARIES[name]), getattr(events, name)
            is_used = np.zeros(len(ids) + 1, bool)  # UNKNOWN indexes the last element
            is_used[indices] = True
            new_indices = np.append(np.cumsum(is_used[:-1], dtype=np.int32) - 1, np.int32(UNKNOWN))
            changes |= {VOCABULARIES[name]: ids[is_used[:-1]], name: new_indices[indices]}
        return replace(events, **changes)

    def reindex_like(self, other: "Events") -> "Events":
        """Return these rows in the vocabularies of `other`, extended by any new ids."""
        changes: dict[str, Any] = {}
        for name, field in VOCABULARIES.items():
            own_ids, indices = getattr(self, field), getattr(self, name)
            if own_ids is not (ids := getattr(other, field)):
                changes[field] = ids = ids.union(own_ids) if len(own_ids) else ids
                if indices is not None:
                    mapping = np.append(ids.get_indices(own_ids.strings), np.int32(UNKNOWN))
                    changes[name] = mapping[indices]
        return replace(self, **changes) if changes else self

    def concatenate(self, other: "Events") -> "Events":
        """Append the rows of `other`. Timestamps are kept only if both have them."""
        other, changes = other.reindex_like(self), dict[str, Any]()
        for name in self.columns | other.columns:
            changes[name] = np.concatenate([part.get_column(name) for part in (self, other)])
        if self.timestamps is None or other.timestamps is None:
            changes["timestamps"] = None
        changes |= {field: getattr(other, field) for field in VOCABULARIES.values()}
        return replace(self, **changes)

    def to_frame(self) -> "pd.DataFrame":
        """Return user_id, item_id, clicked, and each optional column that the log has."""
        import pandas as pd

        columns = next(self.iterate_batches(max(1, len(self))))
        for name, values in columns.items():
            if np.ma.isMaskedArray(values):
                columns[name] = pd.arrays.IntegerArray(values.data, values.mask)
        return pd.DataFrame(columns)

    def iterate_batches(self, size: int = BATCH_ROWS) -> Iterator[dict[str, Any]]:
        """Yield the columns of `to_frame` in batches. They read back to the same events."""
        is_whole = self.timestamps is not None and (self.timestamps % 1 == 0).all()
        has_dislikes = self.columns.keys() & {"event_types", "ratings"} or DISLIKE in self.outcomes
        has_returns = RETURN in self.outcomes
        ids = {name: self._get_raw_ids(name) for name in VOCABULARIES if name in self.columns}
        for start in range(0, max(1, len(self)), size):
            batch: Any = self.select(slice(start, start + size))
            raw = {name: values[getattr(batch, name)] for name, values in ids.items()}
            columns = {
                "user_id": raw["users"],
                "item_id": raw["items"],
                "clicked": batch.clicked.astype(np.int8),
                "timestamp": batch.timestamps.astype(np.int64) if is_whole else batch.timestamps,
                "disliked": (batch.outcomes == DISLIKE).astype(np.int8) if has_dislikes else None,
                "returned": (batch.outcomes == RETURN).astype(np.int8) if has_returns else None,
                "event": raw.get("event_types"),
                "rating": batch.ratings,
                "session_id": raw.get("sessions"),
                "order_id": raw.get("orders"),
                "quantity": batch.quantities,
                "price": batch.prices,
            }
            yield {name: values for name, values in columns.items() if values is not None}

    def get_column(self, name: str) -> NDArray[Any]:
        """Return a column, or only missing values if the log lacks it."""
        if (column := getattr(self, name)) is not None:
            return column
        return np.full(len(self), UNKNOWN if name in VOCABULARIES else np.nan, COLUMN_DTYPES[name])

    def _get_raw_ids(self, name: str) -> Any:
        """Return a column's raw ids, followed by a missing value if a row has UNKNOWN."""
        ids = getattr(self, VOCABULARIES[name]).raw
        if UNKNOWN not in getattr(self, name):
            return ids
        if ids.dtype == object:
            return np.append(ids, np.array([None]))
        return np.ma.masked_array(np.append(ids, 0), np.arange(len(ids) + 1) == len(ids))


def format_count(count: int | np.integer, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
