"""Deleting users from a model, and the tombstones that keep them out."""

import hashlib
import logging
import time
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from recns.config.splits import DAY
from recns.data.events import ANONYMOUS_USER, Events
from recns.data.ids import UNKNOWN, Vocabulary, format_id
from recns.data.visitors import SESSION_PREFIX, resolve_visitors
from recns.errors import RecnsError
from recns.kernels import Floats, Ints, Mask
from recns.model.provenance import MIN_SEGMENT_ROWS
from recns.model.state import ModelState
from recns.retrieval.groups import GroupRetriever

logger = logging.getLogger(__name__)

Tombstones = dict[str, float]
CLOCK_MARGIN_SECONDS = DAY
"""A log row dated this soon after a deletion may precede it, in local time or by a fast clock."""
MAX_PADDED_WIDTH = 12
"""A deleted number's spellings with leading zeros are deleted too, up to this many digits."""


def hash_user_id(user: object) -> str:
    return hashlib.sha256(format_id(user).encode(errors="surrogatepass")).hexdigest()[:24]


def hash_session_id(session_id: str) -> str:
    return hash_user_id(SESSION_PREFIX + session_id)


def find_users(user_ids: Vocabulary, users: Iterable[object]) -> Ints:
    """Return each user's index, or UNKNOWN. 7 matches 00007, unless it is an id itself."""
    given = Vocabulary.from_strings(map(format_id, users))
    restored = user_ids.restore_leading_zeros(given, "the users", distinct=False)
    return user_ids.get_indices(restored.strings)


def create_tombstones(state: ModelState, users: Iterable[object]) -> Tombstones:
    """Return tombstones for each spelling of the ids and for their sessions, as of now."""
    events, texts = state.events, [format_id(user) for user in users]
    indices = find_users(events.user_ids, texts)
    indices = indices[indices != UNKNOWN]
    spellings = {*texts, *events.user_ids.strings[indices]}
    spellings |= {unicodedata.normalize("NFC", text) for text in spellings}
    numbers = filter(str.isdecimal, spellings)
    padded = [text.zfill(width) for text in numbers for width in range(MAX_PADDED_WIDTH + 1)]
    is_unused = events.user_ids.get_indices(padded) == UNKNOWN
    spellings |= {text for text, unused in zip(padded, is_unused, strict=True) if unused}
    deleted_at = max(time.time(), state.timeline.now)
    if events.timestamps is not None:
        deleted_at = float(
            events.timestamps[np.isin(events.users, indices)].max(initial=deleted_at)
        )
    sessions = np.setdiff1d(events.get_column("sessions")[np.isin(events.users, indices)], UNKNOWN)
    session_hashes = map(hash_session_id, events.session_ids.strings[sessions])
    keys = sorted([*map(hash_user_id, spellings), *session_hashes])
    return {key: max(deleted_at, state.tombstones.get(key, 0) + 0.001) for key in keys}


def merge_tombstones(tombstones: Tombstones, others: Tombstones) -> Tombstones:
    """Keep the later time of each user. The result is `tombstones` itself if nothing is added."""
    later = {key: value for key, value in others.items() if value > tombstones.get(key, 0)}
    return tombstones | later if later else tombstones


def delete_users(state: ModelState, users: Iterable[object]) -> ModelState:
    """Remove ids, events and embeddings. Item counts include the events until the next update."""
    return apply_tombstones(state, create_tombstones(state, users))


def apply_tombstones(state: ModelState, others: Tombstones) -> ModelState:
    tombstones, events = merge_tombstones(state.tombstones, others), state.events
    if tombstones is state.tombstones:
        return state
    new = dict(tombstones.items() - state.tombstones.items())
    is_kept = np.array([hash_user_id(user) not in new for user in events.user_ids.strings], bool)
    is_deleted = find_deleted_rows(events, new, np.inf)
    if is_kept.all() and not is_deleted.any():
        return replace(state, tombstones=tombstones)
    compact, deleted = (
        events.select_compact(~is_deleted),
        resolve_visitors(events.select(is_deleted)),
    )
    events = replace(
        events.select(~is_deleted),
        sessions=compact.sessions,
        session_ids=compact.session_ids,
        orders=compact.orders,
        order_ids=compact.order_ids,
    )
    if not events.clicked[events.users != ANONYMOUS_USER].any() and not is_kept.all():
        raise RecnsError("That would leave the model with no clicks. Delete its file instead.")
    indices = np.append(np.cumsum(is_kept, dtype=np.int32) - 1, np.int32(ANONYMOUS_USER))
    events = replace(events, user_ids=events.user_ids[is_kept], users=indices[events.users])
    retrievers = {name: r.select_users(is_kept) for name, r in state.pipeline.retrievers.items()}
    retrievers |= {
        name: retriever.drop_groups(deleted)
        for name, retriever in retrievers.items()
        if isinstance(retriever, GroupRetriever)
    }
    fingerprints = [
        pair for pair in state.provenance.log_fingerprints if pair[0] >= MIN_SEGMENT_ROWS
    ]
    state = state.with_provenance(log_fingerprints=fingerprints)
    return replace(state.with_retrievers(retrievers), events=events, tombstones=tombstones)


def find_deleted_rows(events: Events, tombstones: Tombstones, margin_seconds: float) -> Mask:
    """Return deleted users' rows, and the anonymous rows of their sessions and orders.

    Rows dated over `margin_seconds` after the deletion are not among them.
    """
    if not tombstones:
        return np.zeros(len(events), bool)

    def get_deletion_times(hashes: Iterable[str]) -> Floats:
        return np.array([*(tombstones.get(key, np.nan) for key in hashes), np.nan])

    deleted_at = get_deletion_times(map(hash_user_id, events.user_ids.strings))[events.users]
    is_anonymous = events.users == ANONYMOUS_USER
    for groups, group_times in (
        (events.sessions, get_deletion_times(map(hash_session_id, events.session_ids.strings))),
        (events.orders, np.full(len(events.order_ids) + 1, np.nan)),
    ):
        if groups is not None:
            is_joined = (groups != UNKNOWN) & ~np.isnan(deleted_at)
            np.fmax.at(group_times, groups[is_joined], deleted_at[is_joined])
            deleted_at = np.where(
                is_anonymous, np.fmax(deleted_at, group_times[groups]), deleted_at
            )
    return (0 if events.timestamps is None else events.timestamps) <= deleted_at + margin_seconds


def drop_deleted_events(tombstones: Tombstones, events: Events) -> Events:
    """Drop the rows of a log that may precede their user's deletion, as all untimed rows may."""
    is_kept = ~find_deleted_rows(events, tombstones, CLOCK_MARGIN_SECONDS)
    if is_kept.all():
        return events
    logger.info("%s rows are of deleted users, and are left out.", f"{(~is_kept).sum():,}")
    return events.select_compact(is_kept, events.origin)
