"""Merging an event store's events and item changes into the input of training or an update."""

import logging
from dataclasses import replace

from recns.config.splits import DAY
from recns.data.appending import TIME_STEP, append_events
from recns.data.events import Events
from recns.data.item_table import ItemTable
from recns.data.timeline import Timeline
from recns.data.times import get_robust_range
from recns.model.erasure import drop_deleted_events
from recns.model.state import ModelState
from recns.online.clock import EventClock
from recns.online.cursors import StoreSnapshot
from recns.online.deduplication import drop_trained_events, find_stored_duplicates
from recns.online.quarantine import select_valid_events
from recns.online.stored_events import StoredEvents, match_columns

logger = logging.getLogger(__name__)


def read_training_input(
    snapshot: StoreSnapshot, log: Events, items: ItemTable, items_written: float
) -> tuple[Events, ItemTable]:
    """Add the store's events to `log`. Its changes override `items` if after `items_written`."""
    log, timeline = drop_deleted_events(snapshot.tombstones, log), Timeline.from_events(log)
    boundary = snapshot.get_position_at(items_written)
    earlier, later = snapshot.read_items(0, items, boundary), snapshot.read_items(boundary, items)
    items = earlier.upsert(items).upsert(later)
    stored = snapshot.read_events(0, log.read_options)
    stored = select_valid_events(stored, log.item_ids.union(items.ids), timeline)
    stored = stored.select(~find_stored_duplicates(stored, log, timeline.is_unix_time)[0])
    logger.info("The event store %s adds %s events.", snapshot.store, f"{len(stored.events):,}")
    log = append_events(log, _convert_stored_events(stored, log, timeline), timeline)
    return replace(log, item_ids=log.item_ids.union(earlier.ids).union(later.ids)), items


def read_update_input(snapshot: StoreSnapshot, state: ModelState, log: Events | None) -> Events:
    """Return the events of `log` and the store that `state` has not learned.

    Of an event in both, the stored copy counts. It may be learned already.
    """
    events, timeline = state.events, state.timeline
    start = trained_position = snapshot.find_start(state)
    if log:
        timestamps = log.timestamps if timeline.is_unix_time else None
        earliest = 0 if timestamps is None else get_robust_range(timestamps)[0] - 2 * DAY
        start = min(start, snapshot.get_position_at(earliest))
    stored = snapshot.read_events(start, events.read_options)
    if log:
        _, is_stored = find_stored_duplicates(stored, log, timeline.is_unix_time)
        if is_stored.any():
            logger.info("%s events of the log are also in the store.", f"{is_stored.sum():,}")
        log = log.select_compact(~is_stored, log.origin)
    stored = stored.select(stored.positions > trained_position)
    stored = drop_trained_events(state, snapshot.store_id, stored)
    stored = select_valid_events(stored, state.items.ids, timeline)
    logger.info("The event store %s has %s new events.", snapshot.store, f"{len(stored.events):,}")
    if log is None or not len(log):
        return _fill_timestamps(_convert_stored_events(stored, events, timeline), state)
    if not len(stored.events):
        return log
    if timeline.kind != "clock":
        return append_events(log, _convert_stored_events(stored, log, timeline), timeline)
    if log.timestamps is not None:
        timeline = timeline._replace(now=max(timeline.now, get_robust_range(log.timestamps)[1]))
    stored_events = _convert_stored_events(stored, events, timeline)
    return _fill_timestamps(log, state).concatenate(stored_events)


def _convert_stored_events(stored: StoredEvents, template: Events, timeline: Timeline) -> Events:
    """Return events with the columns of `template`, and timestamps only if there is a clock."""
    has_clock = timeline.kind == "clock"
    timestamps = EventClock(timeline).assign_timestamps(stored) if has_clock else None
    return replace(match_columns(template, stored.events), timestamps=timestamps)


def _fill_timestamps(events: Events, state: ModelState) -> Events:
    """Give `events` that have no timestamps those that they get when appended to the model's."""
    if events.timestamps is not None or state.events.timestamps is None:
        return events
    merged = append_events(state.events, events, state.timeline, max_offset=TIME_STEP)
    return replace(events, timestamps=merged.select(slice(len(state.events), None)).timestamps)
