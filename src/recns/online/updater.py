"""Applies to a trained model the event store's records that it was not trained on."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recns.data.column_names import AVAILABLE_COLUMN
from recns.data.events import Events
from recns.data.ids import UNKNOWN
from recns.data.influence import CounterTable, get_anonymous_limit, limit_influence
from recns.data.item_table import ItemTable
from recns.errors import RecnsError
from recns.model.erasure import Tombstones, hash_user_id, merge_tombstones
from recns.model.state import ModelState
from recns.online import event_store
from recns.online.cursors import find_start_positions
from recns.online.deduplication import drop_trained_events
from recns.online.erasure import (
    drop_deleted_users,
    get_deletion_positions,
    parse_tombstones,
    read_deletions,
)
from recns.online.event_store import DELETIONS, EVENTS, ITEMS, PAGE_ROWS, EventStore
from recns.online.sessions import assign_visitors, drop_sessions
from recns.online.state import OnlineModelState
from recns.online.stored_events import StoredEvents, build_item_table

logger = logging.getLogger(__name__)


MAX_NEW_ITEMS = 50_000
"""Items that only events name. Later ones wait in the store for an update."""
MAX_ITEMS_TO_REFIT, MAX_ITEMS_TO_GROW = 5_000, 100_000
"""The largest catalogues whose content can be refitted, and which can grow, between requests."""


class Page(NamedTuple):
    store_id: str
    records: list[event_store.EventStoreRecord]
    end: int
    head: int
    starts: tuple[int, int] | None = None
    """On a store's first page, the positions after which events and item changes are new."""


class OnlineUpdater:
    """`fetch` may run on any thread. `apply` changes live arrays, so no request may run then."""

    def __init__(self, trained: ModelState) -> None:
        self.state = OnlineModelState.from_trained(trained)
        self.clock, self.store_id, self.position = self.state.clock, "", 0
        self.events_start = self._items_start = 0
        self._deletion_positions: dict[str, int] = {}
        self.deferred_position = 0
        """The last record with work that was too slow to do here, and needs a reload."""
        self._is_serving = self._needs_refit = False
        self._anonymous_limit = get_anonymous_limit(trained.visitor_events, trained.timeline)
        self._counters = CounterTable()

    def catch_up(self, store: EventStore | None) -> None:
        """Apply every record, however long that takes. From then on, slow work is deferred."""
        self._is_serving = False
        try:
            while store and not self.apply(self.fetch(store)):
                pass
        finally:
            self._refit_items()
            self._observe(self.state.events.select(slice(0)))
            self._is_serving = True

    def warm_up(self) -> None:
        """Load the kernels that the first event would wait for."""
        self._add_events(StoredEvents.from_records([], None))

    def fetch(self, store: EventStore) -> Page:
        (store_id, head), start, records, starts = store.get_head(), self.position, [], None
        if store_id != self.store_id:
            starts = find_start_positions(store, store_id, self.state)
            start, records = starts[0], read_deletions(store, self.state.tombstones)
        end = min(head, start + PAGE_ROWS)
        return Page(store_id, [*records, *store.read_records(start, end)], end, head, starts)

    def apply(self, page: Page) -> bool:
        """Return whether that was the store's last page."""
        self.store_id, self.position = page.store_id, page.end
        if page.starts is not None:
            (self.events_start, self._items_start), self._deletion_positions = page.starts, {}
        deletions = [record for record in page.records if record.kind in DELETIONS]
        for key, position in get_deletion_positions(deletions).items():
            self._deletion_positions[key] = max(position, self._deletion_positions.get(key, 0))
        if deleted := parse_tombstones(deletions):
            self.state.recent.drop_users(deleted)
            drop_sessions(self.state, deleted)
            tombstones = merge_tombstones(self.state.tombstones, deleted)
            self.state = replace(self.state, tombstones=tombstones)
        if changes := [
            r for r in page.records if r.kind == ITEMS and r.position > self._items_start
        ]:
            try:
                self._change_items(build_item_table(changes, self.state.items))
            except RecnsError as error:  # a bad record must not block those after it
                logger.warning("Some changes to the items do not fit this model. %s", error)
        if batches := [record for record in page.records if record.kind == EVENTS]:
            records = drop_deleted_users(batches, self._deletion_positions)
            stored = StoredEvents.from_records(records, self.state.events.read_options)
            self.add_pending_events(page.store_id, stored)
        return page.end == page.head

    def add_pending_events(self, store_id: str, stored: StoredEvents) -> None:
        self._add_events(drop_trained_events(self.state.trained, store_id, stored))

    def hide_users(self, tombstones: Tombstones) -> None:
        """Hide users who are deleted although neither the model nor the store may say so."""
        self.state = replace(
            self.state, tombstones=merge_tombstones(self.state.tombstones, tombstones)
        )

    def _change_items(self, table: ItemTable) -> None:
        is_new = self.state.items.ids.get_indices(table.ids.strings) == UNKNOWN
        self._needs_refit |= bool(is_new.any() or set(table.columns) - {AVAILABLE_COLUMN})
        if is_new.any() and self._defer_above(MAX_ITEMS_TO_GROW):
            null_masks = {name: mask[~is_new] for name, mask in table.null_masks.items()}
            table = replace(table.reindex(table.ids[~is_new]), null_masks=null_masks)
        self._upsert_items(table)
        if self._is_serving and self._needs_refit and not self._defer_above(MAX_ITEMS_TO_REFIT):
            self._refit_items()

    def _refit_items(self) -> None:
        if self._needs_refit:
            self.state = self.state.with_items(self.state.items)  # type: ignore[assignment]
            self._needs_refit = False

    def _upsert_items(self, table: ItemTable) -> None:
        items, old_count = self.state.items.upsert(table), len(self.state.items)
        events = replace(self.state.events, item_ids=items.ids)
        self.state = replace(self.state, events=events, items=items)
        if len(items) > old_count:
            self._observe(events.select(slice(0)))

    def _defer_above(self, max_items: int) -> bool:
        if is_deferred := self._is_serving and len(self.state.items) > max_items:
            self.deferred_position = self.position
        return is_deferred

    def _add_events(self, stored: StoredEvents) -> None:
        events, items = stored.events, self.state.items
        capacity = MAX_NEW_ITEMS - (~items.has_metadata[len(self.state.trained.items) :]).sum()
        new = np.flatnonzero(items.ids.get_indices(events.item_ids.strings) == UNKNOWN)[:capacity]
        if len(new) and not self._defer_above(MAX_ITEMS_TO_GROW):
            self._upsert_items(ItemTable.empty().reindex(events.item_ids[new]))
        state, has_clock = self.state, self.state.timeline.kind == "clock"
        types = state.events.event_type_names.get_indices(events.event_type_names.strings)
        events = replace(
            events,
            item_ids=state.items.ids,
            items=state.items.ids.get_indices(events.item_ids.strings)[events.items],
            event_type_names=state.events.event_type_names,
            event_types=np.append(types, np.int32(UNKNOWN))[events.event_types],
            timestamps=self.clock.assign_timestamps(stored) if has_clock else events.timestamps,
        )
        events = assign_visitors(state, events.select(events.items != UNKNOWN))
        state.recent.add_events(map(hash_user_id, events.user_ids.strings), events)
        timeline = state.timeline._replace(now=self.clock.now)
        counted = limit_influence(events, timeline, self._anonymous_limit, self._counters)
        if len(counted) or not len(events):
            self._observe(counted)

    def _observe(self, events: Events) -> None:
        state, timeline = self.state, self.state.timeline._replace(now=self.clock.now)
        items = events.items[events.clicked]
        is_known = not len(items) or (state.catalogue[items] & ~state.is_unconfirmed[items]).all()
        pipeline = state.pipeline.observe(events, timeline)
        if pipeline is not state.pipeline or not is_known:
            self.state = replace(state, timeline=timeline, pipeline=pipeline)
