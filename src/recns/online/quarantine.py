"""Sets aside the stored events that would damage a model. They stay in the store."""

import logging

import numpy as np

from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.timeline import Timeline
from recns.errors import format_values
from recns.kernels import Mask
from recns.model.state import MIN_CONFIRMATIONS
from recns.model.update_validation import find_implausible_timestamps
from recns.online.stored_events import StoredEvents

logger = logging.getLogger(__name__)

MAX_RARE_ITEMS = 1000
"""Up to this many rare unknown items, or half the catalogue's size, are taken for new items."""


def select_valid_events(
    stored: StoredEvents, item_ids: Vocabulary, timeline: Timeline
) -> StoredEvents:
    """Drop and report the events with an implausible timestamp, or a flood's unknown item id."""
    if timeline.is_unix_time:
        is_invalid = find_implausible_timestamps(stored.timestamps, timeline)
        is_invalid &= stored.timestamps < timeline.start  # the server checked the later ones
        if is_invalid.any():
            logger.warning(
                "Set aside %s stored events with timestamps long before the log, such as %.15g.",
                *(f"{is_invalid.sum():,}", stored.timestamps[is_invalid][0]),
            )
        stored = stored.select(~is_invalid)
    is_rare = _find_rare_unknown_items(stored, item_ids)
    if is_rare.sum() <= max(MAX_RARE_ITEMS, len(item_ids) // 2):
        return stored
    is_invalid = is_rare[stored.events.items]
    logger.warning(
        "Set aside %s stored events of %s unknown item ids with under %d users each, such as %s. "
        "If these items exist, add them with --items and run `recns train`.",
        *(f"{is_invalid.sum():,}", f"{is_rare.sum():,}", MIN_CONFIRMATIONS),
        format_values(stored.events.item_ids.strings[is_rare][:3]),
    )
    return stored.select(~is_invalid)


def _find_rare_unknown_items(stored: StoredEvents, item_ids: Vocabulary) -> Mask:
    events = stored.events
    is_unknown = item_ids.get_indices(events.item_ids.strings) == UNKNOWN
    rows = is_unknown[events.items]
    items, _ = np.unique([events.items[rows], events.users[rows]], axis=1)
    return is_unknown & (np.bincount(items, minlength=len(is_unknown)) < MIN_CONFIRMATIONS)
