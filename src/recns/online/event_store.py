"""The event store: an ordered log in SQLite or PostgreSQL, with one record per batch."""

import json
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sql

from recns.online.database import (
    HEAD,
    METADATA,
    RECORDS,
    Database,
    EventStoreUnavailableError,
    reserve_positions,
)

logger = logging.getLogger(__name__)

EVENTS, ITEMS, DELETION_PENDING, DELETION_COMPLETE = "events", "items", "forgetting", "forgotten"
"""Record kinds. A deletion is complete once the earlier records have been rewritten."""
DELETIONS = DELETION_PENDING, DELETION_COMPLETE
GAP = "gap"
"""A record without rows, which takes the positions that a restored backup has lost."""
PAGE_ROWS = 20_000
BATCH_HASH_LENGTH = 32
"""A retry key is a batch's hash and then, except in format 1, any Idempotency-Key's hash."""
PROBE_BYTES = 1 << 20
CHECKPOINT_ATTEMPTS, CHECKPOINT_RETRY_SECONDS = 10, 0.05
MAX_RECORDS_TO_REINDEX = 1_000_000
"""Rebuilding the index of retry keys blocks writers, for about a second at this size."""

COLUMNS = RECORDS.c
SELECT_HEAD = sql.select(HEAD.c.name, HEAD.c.last)
encode_rows = json.JSONEncoder(separators=(",", ":")).encode


class EventStoreRecord(NamedTuple):
    position: int
    """The store's total row count, up to and including this record."""
    kind: str
    received_at: float
    rows: list[Any]


class EventStore(Database):
    def get_head(self) -> tuple[str, int]:
        """Return the store's unique id and the position of its last record."""
        with self.connect() as connection:
            return tuple(connection.execute(SELECT_HEAD).one())

    def append(self, kind: str, rows: list[Any], key: str | None = None, since: float = 0) -> bool:
        """Commit `rows`, or return False if a record received at `since` or later has `key`."""
        if not rows:
            return True
        values = {"kind": kind, "key": key, "body": encode_rows(rows)}
        with self.connect() as connection:
            position = reserve_positions(connection, len(rows))
            if key is not None and _has_key(connection, [key, key[:BATCH_HASH_LENGTH]], since):
                return False
            row = {**values, "number": position, "received": time.time()}
            connection.execute(RECORDS.insert(), row)
            connection.commit()
        return True

    def has_key(self, key: str, since: float) -> bool:
        with self.connect() as connection:
            return _has_key(connection, [key], since)

    def advance_head(self, position: int, received_at: float) -> None:
        """If the head is before `position`, append a gap that ends there."""
        with self.connect() as connection:
            if (head := reserve_positions(connection, 0)) < position:
                reserve_positions(connection, position - head)
                row = {"number": position, "kind": GAP, "received": received_at, "body": "[]"}
                connection.execute(RECORDS.insert(), row)
                connection.commit()

    def read_records(self, after: int, until: int, *kinds: str) -> Iterator[EventStoreRecord]:
        """Yield the records of `kinds` (default: all). No transaction spans two pages."""
        for page in self._read_pages(after, until, *kinds):
            yield from map(self._decode_record, page)

    def find_record(self, until: int, received_by: float = math.inf) -> tuple[int, float]:
        """Return the position and arrival time of the last record within both bounds, or zeros."""
        query = sql.select(COLUMNS.number, COLUMNS.received).order_by(COLUMNS.number.desc())
        query = query.where(COLUMNS.number <= until, COLUMNS.received <= received_by).limit(1)
        with self.connect() as connection:
            position, received_at = connection.execute(query).first() or (0, 0.0)
        return position, received_at

    def rewrite_record(
        self, position: int, transform: Callable[[EventStoreRecord], tuple[list, str | None]]
    ) -> None:
        """Replace a record's rows and batch hash. Padding makes SQLite overwrite them in place."""
        is_target = COLUMNS.number == position
        with self.connect() as connection:
            reserve_positions(connection, 0)
            old = connection.execute(RECORDS.select().where(is_target)).one()
            rows, batch_hash = transform(self._decode_record(old))
            if (key := old.key) is not None:
                random_key = secrets.token_hex(len(key) // 2)
                key = batch_hash + key[BATCH_HASH_LENGTH:] if batch_hash else random_key
            values = {"body": encode_rows(rows).ljust(len(old.body)), "key": key}
            connection.execute(RECORDS.update().where(is_target), values)
            connection.commit()

    def remove_stale_keys(self) -> None:
        """SQLite leaves copies of index entries in the unused space of pages that it has split."""
        with self.connect() as connection:
            record_count = sql.select(sql.func.count()).select_from(RECORDS)
            if self.file and connection.execute(record_count).one()[0] <= MAX_RECORDS_TO_REINDEX:
                connection.exec_driver_sql("REINDEX ix_recns_journal_key")
                connection.commit()

    def complete_deletions(self, until: int) -> None:
        """SQLite's write-ahead log still holds the old pages, so it is truncated first."""
        for _ in range(CHECKPOINT_ATTEMPTS):
            if self.checkpoint():
                break
            time.sleep(CHECKPOINT_RETRY_SECONDS)
        else:
            raise EventStoreUnavailableError(
                f"Another process is reading {self}, so deleted rows remain in its write-ahead "
                "log. Try again when it has ended."
            )
        is_pending = COLUMNS.kind == DELETION_PENDING, COLUMNS.number <= until
        with self.connect() as connection:
            connection.execute(RECORDS.update().where(*is_pending), {"kind": DELETION_COMPLETE})
            connection.commit()

    def get_metadata(self, name: str) -> Any:
        with self.connect() as connection:
            value = connection.scalar(sql.select(METADATA.c.value).where(METADATA.c.name == name))
        return value and json.loads(value)

    def set_metadata(self, name: str, value: Any) -> None:
        with self.connect() as connection:
            reserve_positions(connection, 0)
            connection.execute(METADATA.delete().where(METADATA.c.name == name))
            connection.execute(METADATA.insert(), {"name": name, "value": json.dumps(value)})
            connection.commit()

    def check_writable(self) -> None:
        """Commit as many bytes as the largest batch has, and then free them."""
        for value in ("0" * PROBE_BYTES, None):
            self.set_metadata("probe", value)

    def copy_to(self, target: "EventStore") -> None:
        """Copy the id, metadata and records to an empty `target`, in one transaction.

        Deletions become pending, since they may complete here after their rows were copied.
        """
        store_id, head = self.get_head()
        with self.connect() as connection:
            metadata = connection.execute(METADATA.select()).all()
        with target.connect() as connection:
            if reserve_positions(connection, 0):
                raise EventStoreUnavailableError(f"The event store {target} is not empty.")
            connection.execute(HEAD.update(), {"name": store_id, "last": head})
            connection.execute(METADATA.delete())
            for row in metadata:
                connection.execute(METADATA.insert(), row._asdict())
            for page in self._read_pages(0, head):
                connection.execute(RECORDS.insert(), [row._asdict() for row in page])
            is_complete = COLUMNS.kind == DELETION_COMPLETE
            connection.execute(RECORDS.update().where(is_complete), {"kind": DELETION_PENDING})
            connection.commit()

    def _read_pages(self, after: int, until: int, *kinds: str) -> Iterator[Any]:
        conditions = [COLUMNS.number <= until, *([COLUMNS.kind.in_(kinds)] if kinds else [])]
        while after < until:
            remaining = COLUMNS.number > after, *conditions
            first = sql.select(sql.func.min(COLUMNS.number)).where(*remaining).scalar_subquery()
            query = RECORDS.select().where(*remaining, COLUMNS.number < first + PAGE_ROWS)
            with self.connect() as connection:
                page = connection.execute(query.order_by(COLUMNS.number)).all()
            if not page:
                return
            yield page
            after = page[-1].number

    def _decode_record(self, row: Any) -> EventStoreRecord:
        try:
            rows = json.loads(row.body)
        except ValueError:
            logger.warning("Skipped the damaged record %d of event store %s.", row.number, self)
            rows = []
        return EventStoreRecord(row.number, row.kind, row.received, rows)


def _has_key(connection: sql.Connection, keys: list[str], since: float) -> bool:
    is_duplicate = COLUMNS.key.in_(keys), COLUMNS.received >= since
    return bool(connection.scalar(sql.exists().where(*is_duplicate).select()))
