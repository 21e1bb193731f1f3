"""Assigns live events to visitors, and joins a session to its user at login."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from recns.data.events import ANONYMOUS_USER, Events
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.visitors import ORDER_PREFIX, PREFIXES, SESSION_PREFIX, get_group_owners
from recns.model.erasure import hash_user_id
from recns.online.state import OnlineModelState

MAX_JOINED_SESSIONS = 500_000


def assign_visitors(state: OnlineModelState, events: Events) -> Events:
    """Return `events` with visitors as their users, as `resolve_visitors` does for a whole log."""
    for groups, ids in ((events.sessions, events.session_ids), (events.orders, events.order_ids)):
        if groups is None:
            continue
        owners = get_group_owners(events, groups, len(ids))[:-1]
        users = [None if row == ANONYMOUS_USER else events.user_ids.strings[row] for row in owners]
        pairs = zip(ids.strings, users, strict=True)
        if ids is events.session_ids:
            visitors = [_join_session(state, session, user) for session, user in pairs]
        else:
            visitors = [user or ORDER_PREFIX + order for order, user in pairs]
        distinct = dict.fromkeys([*events.user_ids.strings, *visitors])
        user_ids = Vocabulary.from_strings(sorted(distinct, key=lambda v: v.startswith(PREFIXES)))
        own, by_group = (
            np.append(user_ids.get_indices(each), np.int32(UNKNOWN))
            for each in (events.user_ids.strings, visitors)
        )
        indices = np.where(events.users == ANONYMOUS_USER, by_group[groups], own[events.users])
        events = replace(events, user_ids=user_ids, users=indices)
    return events


def drop_sessions(state: OnlineModelState, user_hashes: Collection[str]) -> None:
    """Forget the live sessions of deleted users, with their events from before the login."""
    joined = state.session_users
    sessions = [session for session, user in joined.items() if hash_user_id(user) in user_hashes]
    state.recent.drop_users(hash_user_id(SESSION_PREFIX + session) for session in sessions)
    for session in sessions:
        del joined[session]


def _join_session(state: OnlineModelState, session: str, user: str | None) -> str:
    """Return the session's visitor. Its first user takes over the events from before the login."""
    visitor = state.get_session_visitor(session)
    if user is None or not visitor.startswith(SESSION_PREFIX):
        return visitor
    if len(earlier := state.get_histories_by_id(np.array([visitor], object)).events):
        earlier = replace(earlier, users=np.zeros(len(earlier), np.int32))
        state.recent.add_events([hash_user_id(user)], earlier)
    if len(state.session_users) >= MAX_JOINED_SESSIONS:
        for oldest in list(state.session_users)[: MAX_JOINED_SESSIONS // 10]:
            del state.session_users[oldest]
    state.session_users[session] = user
    return user
