"""Matching the events that two logs have in common, so that each counts once."""

import zlib

import numpy as np

from recns.data.events import Events
from recns.kernels import Floats, Ints, Mask, kernel

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_duplicates(
    new_events: Events, events: Events, tolerance: Floats | float, columns: tuple[str, ...] = ()
) -> tuple[Mask, Mask]:
    """Return the masks of the rows of `new_events` and of `events` that match one to one.

    Rows match if the user, item, outcome and those `columns` that both logs have are equal, and
    the timestamps, if both have them, differ by at most `tolerance` (a scalar, or one per new row).
    """
    new_events = new_events.reindex_like(events)
    if new_events.timestamps is None or events.timestamps is None:
        tolerance = np.inf
    new_timestamps, timestamps = (
        np.zeros(len(log)) if log.timestamps is None else log.timestamps
        for log in (new_events, events)
    )
    lower, upper = new_timestamps - tolerance, new_timestamps + tolerance
    rows = np.flatnonzero(timestamps >= lower.min(initial=np.inf))
    rows = rows[np.isin(events.users[rows], new_events.users)]
    keys, new_keys = _compute_keys(events.select(rows), new_events, columns)
    new_order, order = np.lexsort((new_timestamps, new_keys)), np.lexsort((timestamps[rows], keys))
    rows = rows[order]
    new_mask, mask = np.zeros(len(new_events), bool), np.zeros(len(events), bool)
    new_mask[new_order], mask[rows] = _match_sorted_rows(
        new_keys[new_order], lower[new_order], upper[new_order], keys[order], timestamps[rows]
    )
    return new_mask, mask


def hash_prefixes(events: Events) -> Ints:
    """Return h, such that h[j] - h[i] (mod 2**64) is a hash of rows i to j in any order."""
    hashes = events.outcomes.astype(np.uint64)
    if events.timestamps is not None:
        hashes += events.timestamps.astype(np.float64).view(np.uint64)
    for ids, indices in ((events.user_ids, events.users), (events.item_ids, events.items)):
        codes = [zlib.crc32(text.encode(errors="surrogatepass")) for text in ids.strings]
        hashes = (hashes + np.array([*codes, 0], np.uint64)[indices]) * HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(31)
    return np.append(np.uint64(0), hashes.cumsum())


def _compute_keys(events: Events, new_events: Events, columns: tuple[str, ...]) -> list[Ints]:
    """Return an int64 key for each row of both logs. Equal rows have equal keys."""
    both = events.concatenate(new_events)
    keys = (both.users.astype(np.int64) * len(both.item_ids) + both.items) * 4 + both.outcomes
    for name in columns:
        if getattr(new_events, name) is not None and getattr(events, name) is not None:
            values, codes = np.unique(getattr(both, name), return_inverse=True)
            keys = keys * len(values) + codes
    return np.split(keys, [len(events)])


@kernel
def _match_sorted_rows(
    new_keys: Ints, lower: Floats, upper: Floats, keys: Ints, timestamps: Floats
) -> tuple[Mask, Mask]:
    """Both sides are sorted by key and then by timestamp."""
    new_mask, mask = np.zeros(len(new_keys), np.bool_), np.zeros(len(keys), np.bool_)
    row = 0
    for new_row, key in enumerate(new_keys):
        while row < len(keys) and (keys[row], timestamps[row]) < (key, lower[new_row]):
            row += 1
        if row < len(keys) and (keys[row], timestamps[row]) <= (key, upper[new_row]):
            new_mask[new_row] = mask[row] = True
            row += 1
    return new_mask, mask
