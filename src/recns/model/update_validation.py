"""Validating and deduplicating the new events of an update."""

import logging
from dataclasses import replace

import numpy as np

from recns.config.splits import DAY
from recns.data.appending import TIME_STEP, append_events
from recns.data.deduplication import find_duplicates, hash_prefixes
from recns.data.events import Events
from recns.data.histories import sort_by_user
from recns.data.id_matching import are_ids_reformatted
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.timeline import Timeline
from recns.data.times import MIN_UNIX_SECONDS
from recns.errors import RecnsError, format_values
from recns.kernels import Floats, Mask
from recns.model.erasure import drop_deleted_events
from recns.model.provenance import MIN_SEGMENT_ROWS
from recns.model.state import ModelState

logger = logging.getLogger(__name__)

MIN_ID_COUNT = 5
"""The overlap of fewer ids with the model's is not checked."""
MIN_ID_OVERLAP = 0.02
MAX_UNKNOWN_ITEMS = 50
MAX_GROWTH_FACTOR = 5
MIN_REPEATED_FRACTION = 0.9
"""An untimed log with this fraction of the model's events is a later export of the same log."""
FORCE_HINT = "The model is unchanged. To update it anyway, pass --force."


def admit_log(state: ModelState, new_events: Events, force: bool) -> tuple[ModelState, Events]:
    """Return the log without learned or deleted rows, and `state` with the log's fingerprint.

    Without `force`, a log whose ids, timestamps or count do not fit the model raises RecnsError.
    """
    events = state.events
    new_events = replace(
        new_events,
        user_ids=events.user_ids.restore_leading_zeros(new_events.user_ids, "the new users"),
        item_ids=events.item_ids.restore_leading_zeros(new_events.item_ids, "the new items"),
    )
    if not force:
        _check_ids(state, new_events)
        _check_timestamps(state, new_events)
        if len(new_events) > max(1000, MAX_GROWTH_FACTOR * len(events)):
            raise RecnsError(
                f"There are {len(new_events):,} new events, and the model has {len(events):,}. "
                f"Train on them all instead. {FORCE_HINT}"
            )
    fingerprinted, is_duplicate = _find_trained_events(state, new_events)
    if is_duplicate.any():
        logger.info("Skipped %s events that are already in the model.", f"{is_duplicate.sum():,}")
    new_events = new_events.select_compact(~is_duplicate, new_events.origin)
    new_events = drop_deleted_events(state.tombstones, new_events)
    return fingerprinted if len(new_events) else state, new_events


def record_training_log(state: ModelState, log: Events) -> ModelState:
    """Return `state` with the fingerprint of `log`, whose rows no timestamps identify."""
    return state.with_provenance(log_fingerprints=[(len(log), int(hash_prefixes(log)[-1]))])


def prepare_update(state: ModelState, new_events: Events) -> tuple[Events, Events]:
    """Return all events sorted by user, and the new events with the same indices."""
    events = state.events
    if new_events.timestamps is not None and events.is_ordered:
        logger.info("The model has no timestamps. The new events are appended in time order.")
    elif new_events.timestamps is not None and events.timestamps is None:
        logger.info("The model had no timestamps. Its events precede all the new ones.")
    merged = append_events(events, new_events, state.timeline, max_offset=TIME_STEP)
    merged = replace(merged, read_options=new_events.read_options or events.read_options)
    return sort_by_user(merged), merged.select(np.arange(len(events), len(merged)))


def find_implausible_timestamps(timestamps: Floats, timeline: Timeline) -> Mask:
    span = timeline.now - timeline.start
    margin = max(span, 366 * DAY) if timeline.is_unix_time else 10 * span
    has_other_unit = (timestamps >= MIN_UNIX_SECONDS) != (timeline.now >= MIN_UNIX_SECONDS)
    is_in_range = (timeline.start - margin <= timestamps) & (timestamps <= timeline.now + margin)
    return has_other_unit | ~is_in_range


def _find_trained_events(state: ModelState, log: Events) -> tuple[ModelState, Mask]:
    """Without timestamps an equal row may be a repeat purchase, so only whole logs are matched."""
    events, columns = state.events, ("event_types", "ratings")
    if log.timestamps is not None and events.timestamps is not None and not events.is_ordered:
        return state, find_duplicates(log, events, 0.0, columns)[0]
    hashes, fingerprints = hash_prefixes(log), state.provenance.log_fingerprints
    known, start = sorted(fingerprints, reverse=True), 0

    def get_fingerprint(start: int, stop: int) -> tuple[int, int]:
        return stop - start, (int(hashes[min(stop, len(log))]) - int(hashes[start])) % 2**64

    while row_count := next(
        (
            count
            for count, value in known
            if (start or count >= MIN_SEGMENT_ROWS or count == len(log))
            and get_fingerprint(start, start + count) == (count, value)
        ),
        0,
    ):
        start += row_count
    is_duplicate = np.arange(len(log)) < start
    if start < len(log) >= MIN_REPEATED_FRACTION * len(events):
        is_repeated = find_duplicates(log, events, np.inf, columns)[0]
        if is_repeated.sum() >= MIN_REPEATED_FRACTION * len(events):
            is_duplicate = is_repeated
    added = {get_fingerprint(start, len(log)), get_fingerprint(0, len(log))} - {*fingerprints}
    return state.with_provenance(log_fingerprints=[*fingerprints, *sorted(added)]), is_duplicate


def _check_ids(state: ModelState, new_events: Events) -> None:
    """A few new items are normal, and so are only new users. Both together are not."""
    events = state.events
    rejects_unknown_items = not _has_short_lived_items(state) and (
        _are_disjoint(new_events.user_ids, events.user_ids)
        or len(new_events.item_ids) >= MAX_UNKNOWN_ITEMS
    )
    for id_type, new_ids, ids, rejects_unknown in (
        ("item", new_events.item_ids, events.item_ids, rejects_unknown_items),
        ("user", new_events.user_ids, events.user_ids, False),
    ):
        if not _are_disjoint(new_ids, ids):
            continue
        if rejects_unknown or (
            len(new_ids) >= 2 * MIN_ID_COUNT and are_ids_reformatted(new_ids, ids)
        ):
            raise RecnsError(
                f"The new events share almost no {id_type} ids with the model: they have "
                f"{format_values(new_ids.strings[:2])}, and it has "
                f"{format_values(ids.strings[:2])}. {FORCE_HINT}"
            )


def _are_disjoint(new_ids: Vocabulary, ids: Vocabulary) -> bool:
    is_known = ids.get_indices(new_ids.strings) != UNKNOWN
    return len(new_ids) >= MIN_ID_COUNT and bool(is_known.mean() < MIN_ID_OVERLAP)


def _has_short_lived_items(state: ModelState) -> bool:
    """Whether most recent positives are of items under one horizon old, as with news."""
    popularity = state.pipeline.popularity
    counts, is_new = popularity.decayed_counts, popularity.ages[0] < 1
    return state.timeline.kind == "clock" and counts[is_new].sum() > counts.sum() / 2


def _check_timestamps(state: ModelState, new_events: Events) -> None:
    timeline = state.timeline
    if new_events.timestamps is None or timeline.kind == "none" or state.events.is_ordered:
        return
    median = float(np.median(new_events.timestamps))
    if find_implausible_timestamps(np.array([median]), timeline)[0]:
        raise RecnsError(
            f"The new events' median timestamp is {Timeline('clock', median).format_time(median)}, "
            f"and the model's range from {timeline.format_time(timeline.start)} to "
            f"{timeline.format_time(timeline.now)}. Check their unit. {FORCE_HINT}"
        )
