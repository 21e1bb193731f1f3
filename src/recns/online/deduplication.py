"""Matching stored events against a log, whose timestamps may be rounded or in local time."""

from dataclasses import replace

import numpy as np

from recns.config.splits import DAY, HOUR
from recns.data.deduplication import find_duplicates
from recns.data.events import Events
from recns.kernels import Mask
from recns.model.state import ModelState
from recns.online.stored_events import StoredEvents

ROUNDING_TOLERANCE_SECONDS = 0.999
"""The difference between two timestamps of one event, if one is rounded to seconds."""
ARRIVAL_TOLERANCE_SECONDS = 60
"""The difference between an event's arrival time and its timestamp in a log."""
RESOLUTIONS = DAY, HOUR, 60
MAX_ZONE_OFFSET = 14 * HOUR
MIN_OFFSET_MATCHES = 5
"""A log is taken to be in another time zone only if this many more rows then match."""
SAMPLE_SIZE = 1000


def find_stored_duplicates(
    stored: StoredEvents, events: Events, is_unix_time: bool
) -> tuple[Mask, Mask]:
    """Return the masks of the matching rows. Arrival times compare only with Unix timestamps."""
    if not is_unix_time or events.timestamps is None:
        return find_duplicates(
            stored.events, events, np.where(stored.is_timestamp_missing, np.inf, 0)
        )
    resolution = _detect_resolution(events)
    stored_mask, mask = _match_rows(stored, events, 0, 0)
    if not stored_mask.all():
        offset = _detect_offset(stored.select(~stored_mask), events.select(~mask), resolution)
        if offset or resolution:
            stored_mask[~stored_mask], mask[~mask] = _match_rows(
                stored.select(~stored_mask), events.select(~mask), resolution, offset
            )
    return stored_mask, mask


def drop_trained_events(state: ModelState, store_id: str, stored: StoredEvents) -> StoredEvents:
    """Drop the events after the model's cursor that it has already learned from a log."""
    timeline, (_, now_at_cursor) = state.timeline, state.cursors.get(store_id, (0, -np.inf))
    if timeline.kind != "clock":
        return stored
    is_missing = stored.is_timestamp_missing
    may_be_trained = ~is_missing & (stored.timestamps < timeline.now + 1)
    if timeline.is_unix_time and timeline.now > now_at_cursor:  # updated without the store
        tolerance = ARRIVAL_TOLERANCE_SECONDS * is_missing + _detect_resolution(state.events)
        may_be_trained |= stored.timestamps < timeline.now + tolerance
    if not may_be_trained.any():
        return stored
    is_trained = np.zeros(len(is_missing), bool)
    is_trained[may_be_trained], _ = find_stored_duplicates(
        stored.select(may_be_trained), state.events, timeline.is_unix_time
    )
    return stored.select(~is_trained)


def _match_rows(
    stored: StoredEvents, events: Events, resolution: float, offset: float
) -> tuple[Mask, Mask]:
    """A log's timestamp is taken to be floor((timestamp + offset) / resolution) * resolution."""
    is_missing = stored.is_timestamp_missing
    tolerance = np.where(is_missing, ARRIVAL_TOLERANCE_SECONDS, ROUNDING_TOLERANCE_SECONDS)
    timestamps = stored.timestamps + offset
    if resolution:
        timestamps = timestamps // resolution * resolution
    return find_duplicates(replace(stored.events, timestamps=timestamps), events, tolerance)


def _detect_resolution(events: Events) -> float:
    """Return the unit to which most timestamps are truncated, or 0 for seconds and less."""
    sample = events.get_column("timestamps")[:: 1 + len(events) // SAMPLE_SIZE]
    return next((unit for unit in RESOLUTIONS if 2 * (sample % unit == 0).sum() > len(sample)), 0)


def _detect_offset(stored: StoredEvents, events: Events, resolution: float) -> float:
    """Return the time zone offset, in steps of half an hour, at which most of a sample matches."""
    if len(stored.events) < MIN_OFFSET_MATCHES:
        return 0
    is_near, _ = find_duplicates(stored.events, events, MAX_ZONE_OFFSET + resolution)
    if is_near.sum() < MIN_OFFSET_MATCHES:
        return 0
    sample = stored.select(is_near & (is_near.cumsum() <= SAMPLE_SIZE))
    indexed = sample.events.reindex_like(events)
    is_related = np.isin(events.users, indexed.users) & np.isin(events.items, indexed.items)
    events = events.select_compact(is_related)
    offsets = sorted(np.arange(-MAX_ZONE_OFFSET, MAX_ZONE_OFFSET + 1, HOUR / 2).tolist(), key=abs)
    counts = [_match_rows(sample, events, resolution, offset)[0].sum() for offset in offsets]
    is_consistent = max(counts) >= max(counts[0] + MIN_OFFSET_MATCHES, 0.9 * len(sample.events))
    return offsets[np.argmax(counts)] if is_consistent else 0
