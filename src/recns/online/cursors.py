"""A model's position in an event store, and the records that follow it."""

import logging
import math
from dataclasses import replace
from typing import NamedTuple

from recns.config.reading import ReadOptions
from recns.data.item_table import ItemTable
from recns.errors import RecnsError
from recns.io import PathLike, create_directory
from recns.io.archive import read_archive, write_archive
from recns.model.erasure import Tombstones, apply_tombstones, merge_tombstones
from recns.model.state import ModelState
from recns.online.erasure import (
    drop_deleted_users,
    get_deletion_positions,
    parse_tombstones,
    read_deletions,
)
from recns.online.event_store import EVENTS, ITEMS, EventStore
from recns.online.stored_events import StoredEvents, build_item_table

logger = logging.getLogger(__name__)


def find_start_positions(store: EventStore, store_id: str, state: ModelState) -> tuple[int, int]:
    """Return the positions after which events, and item changes, are new to `state`.

    A restored backup may have other records at the cursor's positions. Those arrived later.
    """
    position, provenance = state.cursors.get(store_id, (0, 0))[0], state.provenance
    start, _ = store.find_record(position, provenance.cursor_times.get(store_id, math.inf))
    items_start, _ = store.find_record(*provenance.item_cursors.get(store_id, (0, 0)))
    return start, max(start, items_start)


def skip_lost_positions(store: EventStore, state: ModelState) -> None:
    """If the store ends before the model's cursor, keep it from reusing the positions between."""
    store_id, head = store.get_head()
    if head < (position := state.cursors.get(store_id, (0, 0))[0]):
        logger.warning(
            "The event store %s is an older backup: it ends at position %d, and the model has "
            "learned up to %d. The rows between are only in the model, and `train` lacks them.",
            *(store, head, position),
        )
        store.advance_head(position, state.provenance.cursor_times.get(store_id, 0))


class StoreSnapshot(NamedTuple):
    """An event store up to one position, without the rows of its deleted users."""

    store: EventStore
    store_id: str
    position: int
    received_at: float
    tombstones: Tombstones
    deletion_positions: dict[str, int]

    @classmethod
    def from_store(
        cls,
        store: EventStore,
        tombstones: Tombstones,
        checkpoints: PathLike | None = None,
        resume: bool = False,
    ) -> "StoreSnapshot":
        """Up to the head. `resume` needs the same events, so it reuses the saved position."""
        store_id, position = store.get_head()
        if checkpoints is not None:
            path = create_directory(checkpoints) / ".bookmark.recns-run"
            if not (resume and path.exists()):
                write_archive(path, "checkpoint", {"store": store_id, "last": position}, {})
            elif (saved := read_archive(path, "checkpoint").document)["store"] == store_id:
                position = saved["last"]
        deletions = read_deletions(store, tombstones)
        deleted = parse_tombstones(deletions), get_deletion_positions(deletions)
        return cls(store, store_id, *store.find_record(position), *deleted)

    def find_start(self, state: ModelState) -> int:
        return find_start_positions(self.store, self.store_id, state)[0]

    def get_position_at(self, timestamp: float) -> int:
        return self.store.find_record(self.position, timestamp)[0]

    def read_events(self, after: int, options: ReadOptions | None) -> StoredEvents:
        records = self.store.read_records(after, self.position, EVENTS)
        records = drop_deleted_users(records, self.deletion_positions)
        return StoredEvents.from_records(records, options)

    def read_items(self, after: int, known_items: ItemTable, until: int | None = None) -> ItemTable:
        records = self.store.read_records(after, self.position if until is None else until, ITEMS)
        return build_item_table(records, known_items)

    def apply_changes(self, state: ModelState) -> ModelState:
        """Return `state` with the deletions and the item changes that it lacks."""
        return self.apply_item_changes(apply_tombstones(state, self.tombstones))

    def apply_item_changes(self, state: ModelState, written_at: float = math.inf) -> ModelState:
        """Changes after `written_at` are applied again, to override a table of that time."""
        start = find_start_positions(self.store, self.store_id, state)[1]
        try:
            items = self.read_items(min(start, self.get_position_at(written_at)), state.items)
            if not len(items):
                return state
            state = state.with_items(items, force=True)  # these changes were acknowledged
        except RecnsError as error:
            logger.warning("Some changes to the items do not fit this model. %s", error)
        cursors = state.provenance.item_cursors | {self.store_id: (self.position, self.received_at)}
        return state.with_provenance(item_cursors=cursors)

    def attach_to(self, state: ModelState) -> ModelState:
        """Return `state` marked as having learned this snapshot."""
        cursors = state.cursors | {self.store_id: (self.position, state.timeline.now)}
        times = state.provenance.cursor_times | {self.store_id: self.received_at}
        tombstones = merge_tombstones(state.tombstones, self.tombstones)
        state = replace(state, cursors=cursors, tombstones=tombstones)
        return state.with_provenance(cursor_times=times)
