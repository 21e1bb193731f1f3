"""What a request tells about its visitor, and the type of request that follows from that."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recns.config.inference import BASKET, NEXT_CLICK, NEXT_VISIT
from recns.data import column_names
from recns.data.histories import UserHistories
from recns.data.ids import UNKNOWN, format_id, to_id_list
from recns.data.visitors import SESSION_PREFIX
from recns.errors import RecnsError
from recns.kernels import Ints, Mask
from recns.kernels.ragged import RaggedArray
from recns.model.request import Request
from recns.model.state import ModelState
from recns.retrieval.query import Query


def get_active_mask(state: ModelState, histories: UserHistories) -> Mask:
    """Return the visitors who are in a session: with an untrained positive in its last gap."""
    if not state.has_head(NEXT_CLICK) or not (is_active := histories.users == UNKNOWN).any():
        return np.zeros(len(histories), bool)
    (offsets, _), _, ages, _ = histories.positives
    last_ages = np.where(offsets[1:] > offsets[:-1], np.append(ages, 0)[offsets[:-1]], np.inf)
    return is_active & (last_ages * state.timeline.horizon <= state.timeline.session_gap)


def resolve_context(state: ModelState, request: Request) -> tuple[Query, NDArray[Any], str]:
    """Return the query of one visitor, their user id, and the `source` of their scores."""
    if request.users is request.history is request.basket is request.session_id is None:
        raise RecnsError("Say who to score: give a user, a history, a session_id or a basket.")
    items = _get_known_items(state, request.history, "the history")
    if request.users is request.session_id is None:
        history = UserHistories.from_items(items, state.events, state.current_timeline)
        user_id, has_session, source = np.array([None]), False, "popularity"
    else:
        user_id, history, has_session = _resolve_visitor(state, request)
        source = "model" if len(history.positives.ages) else "popularity"
        history = history.append_items(items) if len(items) else history
    source = "history" if len(items) else source
    is_active = get_active_mask(state, history)[0] or (has_session and state.has_head(NEXT_CLICK))
    if not len(items := _get_known_items(state, request.basket, "the basket")):
        return Query(history, request_type=NEXT_CLICK if is_active else NEXT_VISIT), user_id, source
    baskets = RaggedArray.from_lists([np.array(list(dict.fromkeys(items.tolist())))])
    request_type = next(filter(state.has_head, (BASKET, NEXT_CLICK)), NEXT_VISIT)
    return Query.from_baskets(history, baskets, request_type), user_id, "basket"


def _resolve_visitor(
    state: ModelState, request: Request
) -> tuple[NDArray[Any], UserHistories, bool]:
    """Return the user id, the history with the session's events, and whether it has any."""
    user_id, visitors, session_visitor = np.array([None]), [], ""
    if request.users is not None:
        users = state.events.user_ids.cast_ids(to_id_list(request.users, column_names.USER))
        if len(users) != 1:
            raise RecnsError(f"This takes one user at a time, not {len(users)}.")
        user_id, visitors = users.raw, users.strings.tolist()
    if request.session_id is not None:
        session_visitor = state.get_session_visitor(format_id(request.session_id))
        if not visitors or session_visitor.startswith(SESSION_PREFIX):  # never another user's
            visitors.append(session_visitor)
    histories = state.get_histories_by_id(np.array(visitors, object))
    has_session = session_visitor in visitors and histories.positives.items.lengths[-1] > 0
    if len(visitors) == 2:
        history, session = (histories.take(np.array([row], np.int32)) for row in (0, 1))
        histories = history.append(replace(session.events, users=session.sequences.row_indices))
    return user_id, histories, has_session


def _get_known_items(state: ModelState, ids: Any, description: str) -> Ints:
    if ids is None:
        return np.empty(0, np.int32)
    items = state.items.ids.get_known_indices(ids, description)
    return items[state.catalogue[items]]
