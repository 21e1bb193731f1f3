"""Visitors: the users, and the anonymous sessions and orders that each have a history."""

from bisect import bisect_left
from dataclasses import replace
from hashlib import blake2b
from weakref import WeakKeyDictionary

import numpy as np

from recns.data.events import ANONYMOUS_USER, Events
from recns.data.histories import sort_by_user
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.ordering import find_first_users
from recns.data.returns import apply_returns
from recns.kernels import Ints, Mask

PREFIXES = SESSION_PREFIX, ORDER_PREFIX = "\0session ", "\0order "
"""An anonymous visitor's id is a prefix and the session or order id."""
_hashes: WeakKeyDictionary[Vocabulary, Ints] = WeakKeyDictionary()


def resolve_visitors(events: Events) -> Events:
    """Return what the retrievers learn from: `events` by visitor and time, with returns applied.

    An anonymous row belongs to the first user who is named in its session or order. If there is
    none, that session or order is a visitor, indexed after the users. `events` must be sorted.
    """
    resolved = events
    for groups, ids, prefix in (
        (events.sessions, events.session_ids, SESSION_PREFIX),
        (events.orders, events.order_ids, ORDER_PREFIX),
    ):
        if groups is None or not (mask := (resolved.users < 0) & (groups != UNKNOWN)).any():
            continue
        owners, user_ids = get_group_owners(resolved, groups, len(ids)), resolved.user_ids
        unowned = np.unique(groups[mask & (owners[groups] == ANONYMOUS_USER)])
        owners[unowned] = len(user_ids) + np.arange(len(unowned))
        user_ids = Vocabulary(np.append(user_ids.strings, prefix + ids.strings[unowned]))
        users = np.where(mask, owners[groups], resolved.users)
        resolved = replace(resolved, user_ids=user_ids, users=users)
    return apply_returns(events if resolved is events else sort_by_user(resolved))


def get_group_owners(events: Events, groups: Ints, group_count: int) -> Ints:
    """Return the first user of each session or order, and then ANONYMOUS_USER for no group."""
    return find_first_users(events.users, groups, events.timestamps, group_count + 1)


def count_users(events: Events) -> int:
    """Return the number of visitors before the first anonymous one."""
    return bisect_left(events.user_ids.strings, True, key=lambda text: text.startswith(PREFIXES))


def get_anonymous_mask(events: Events) -> Mask:
    """Return the rows that belong to no user, whether or not they have a visitor."""
    return (events.users == ANONYMOUS_USER) | (events.users >= count_users(events))


def hash_ids(ids: Vocabulary) -> Ints:
    """Return a stable 64-bit hash of each id, and then 0 for UNKNOWN."""
    if ids not in _hashes:
        encoded = (text.encode(errors="surrogatepass") for text in ids.strings)
        digests = b"".join(blake2b(text, digest_size=8).digest() for text in encoded)
        _hashes[ids] = np.frombuffer(digests + bytes(8), np.int64)
    return _hashes[ids]
