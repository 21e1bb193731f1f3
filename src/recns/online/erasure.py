"""Deletions in an event store. Each applies to the records before it, whatever their times."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from recns.model.erasure import Tombstones, hash_session_id, hash_user_id, merge_tombstones
from recns.online.event_store import (
    BATCH_HASH_LENGTH,
    DELETION_PENDING,
    DELETIONS,
    EVENTS,
    EventStore,
    EventStoreRecord,
    encode_rows,
)
from recns.online.stored_events import OPTIONAL_COLUMNS, ROW_COLUMNS

SESSION_INDEX = (ROW_COLUMNS + OPTIONAL_COLUMNS).index("sessions")
Records = Iterable[EventStoreRecord]
DeletionPositions = dict[str, int]
"""By the hash of a user or session id, the position up to which its rows are deleted."""


def read_tombstones(store: EventStore, after: int = 0) -> Tombstones:
    return parse_tombstones(store.read_records(after, store.get_head()[1], *DELETIONS))


def parse_tombstones(records: Records) -> Tombstones:
    rows = (tuple(row) for record in records for row in record.rows)
    return dict(sorted(rows, key=lambda row: row[1]))


def read_deletions(store: EventStore, tombstones: Tombstones) -> list[EventStoreRecord]:
    """Return the store's deletions, and one at its head for those of `tombstones` that it lacks."""
    _, head = store.get_head()
    records = list(store.read_records(0, head, *DELETIONS))
    stored = parse_tombstones(records)
    records.append(EventStoreRecord(head, DELETION_PENDING, 0, _find_missing(tombstones, stored)))
    sessions = _find_joined_sessions(store, [r for r in records if r.kind == DELETION_PENDING])
    return [*records, EventStoreRecord(head, DELETION_PENDING, 0, _find_missing(sessions, stored))]


def get_deletion_positions(deletions: Records) -> DeletionPositions:
    return {user_hash: record.position for record in deletions for user_hash, _ in record.rows}


def drop_deleted_users(records: Records, deleted: DeletionPositions) -> Iterator[EventStoreRecord]:
    last_position = max(deleted.values(), default=0)
    for record in records:
        if record.position <= last_position:
            positions = [deleted.get(_hash_visitor(row), 0) for row in record.rows]
            pairs = zip(record.rows, positions, strict=True)
            record = record._replace(rows=[row for row, until in pairs if until < record.position])
        yield record


def record_tombstones(store: EventStore, tombstones: Tombstones) -> Tombstones:
    """Append those of `tombstones` that the store lacks. Return them merged with the store's."""
    stored = read_tombstones(store)
    store.append(DELETION_PENDING, _find_missing(tombstones, stored))
    return merge_tombstones(tombstones, stored)


def purge_users(store: EventStore) -> None:
    """Complete every pending deletion, by rewriting the records before it."""
    deletions = list(store.read_records(0, store.get_head()[1], DELETION_PENDING))
    if not deletions:
        return
    sessions = _find_joined_sessions(store, deletions)
    tombstones, is_rewritten = record_tombstones(store, sessions), False
    pending = get_deletion_positions(deletions) | dict.fromkeys(sessions, deletions[-1].position)

    def purge_record(record: EventStoreRecord) -> tuple[list[Any], str | None]:
        rows = next(drop_deleted_users([record], pending)).rows
        return rows, compute_purged_key(rows, tombstones)

    for record in store.read_records(0, max(pending.values()), EVENTS):
        if len(next(drop_deleted_users([record], pending)).rows) < len(record.rows):
            store.rewrite_record(record.position, purge_record)
            is_rewritten = True
    if is_rewritten:
        store.remove_stale_keys()
    store.complete_deletions(deletions[-1].position)
    if sessions:
        purge_users(store)  # completes the sessions' own deletion record


def compute_purged_key(rows: list[Any], tombstones: Tombstones) -> str | None:
    """Return the retry key of a batch that had a deleted user: a hash of only the other rows."""
    kept = [row for row in rows if _hash_visitor(row) not in tombstones]
    digest = hashlib.sha256(encode_rows(kept).encode()).hexdigest()
    return digest[:BATCH_HASH_LENGTH] if kept else None


def _find_joined_sessions(store: EventStore, deletions: list[EventStoreRecord]) -> Tombstones:
    """Return a tombstone for each session in which an event names a user in `deletions`."""
    positions, tombstones = get_deletion_positions(deletions), parse_tombstones(deletions)
    return {
        hash_session_id(row[SESSION_INDEX]): tombstones[key]
        for record in store.read_records(0, max(positions.values(), default=0), EVENTS)
        for row in record.rows
        if row[0] is not None and any(row[SESSION_INDEX : SESSION_INDEX + 1])
        if positions.get(key := hash_user_id(row[0]), 0) >= record.position
    }


def _hash_visitor(row: Any) -> str:
    """Return the hash of the row's user, or of its session if it is anonymous and has one."""
    if row[0] is not None:
        return hash_user_id(row[0])
    has_session = any(row[SESSION_INDEX : SESSION_INDEX + 1])
    return hash_session_id(row[SESSION_INDEX]) if has_session else ""


def _find_missing(tombstones: Tombstones, stored: Tombstones) -> list[tuple[str, float]]:
    return [(key, value) for key, value in tombstones.items() if value > stored.get(key, 0)]
