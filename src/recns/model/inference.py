"""Answers requests as columns of raw ids. Python, the commands and the server all call this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recns.config.inference import NEXT_CLICK, NEXT_VISIT, RequestType
from recns.data import column_names
from recns.data.histories import UserHistories
from recns.data.ids import UNKNOWN, format_id, to_id_list
from recns.errors import RecnsError, format_values
from recns.kernels import Floats, Ints, Mask
from recns.kernels.parallel import BATCH_SIZE, map_batches
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter
from recns.limits import MAX_RESULT_ROWS
from recns.model.context import get_active_mask, resolve_context
from recns.model.request import Request
from recns.model.state import ModelState
from recns.ranking.similarity import search_similar_items
from recns.retrieval.base import Explanation
from recns.retrieval.query import Query

Columns = dict[str, NDArray[Any]]
Id = str | int
ShardFunction = Callable[[Ints], Sequence[NDArray[Any]]]
ShardMapper = Callable[[ShardFunction, Ints], Sequence[NDArray[Any]]]
BATCH_ROWS = 1 << 18
SOURCES = np.array(["popularity", "model"], object)


def map_unsharded(function: ShardFunction, rows: Ints) -> Sequence[NDArray[Any]]:
    return function(rows)


def recommend(state: ModelState, request: Request) -> Columns:
    """Return lists for users, or one list for a history, a session or a basket."""
    if request.users is None or not (
        request.history is request.basket is request.session_id is None
    ):
        context, user_id, source = resolve_context(state, request)
        allowed = request.get_allowed_items(state, context.histories.positives.items.values)
        lists = state.pipeline.recommend(request.to_query(state, context, allowed))
        return _flatten_lists(state, "user_id", user_id, *lists, np.array([source], object))
    users = to_id_list(request.users, column_names.USER)
    _check_result_size(state, len(users), request.k, ", or stream with `recns recommend --out`")
    first, *others = recommend_in_batches(state, replace(request, users=users))
    if not others:
        return first
    return {name: np.concatenate([batch[name] for batch in (first, *others)]) for name in first}


def recommend_in_batches(
    state: ModelState,
    request: Request,
    on_progress: Callable[[int], None] = lambda user_count: None,
    map_shards: ShardMapper = map_unsharded,
) -> Iterator[Columns]:
    """`map_shards` may divide each batch among processes."""
    users, allowed = state.events.user_ids.cast_ids(request.users), request.get_allowed_items(state)
    k = min(request.k, len(allowed))

    def recommend_histories(histories: UserHistories, kind: RequestType) -> tuple[Ints, Floats]:
        query = request.to_query(state, Query(histories, request_type=kind), allowed)
        return state.pipeline.recommend(query)

    def recommend_rows(rows: Ints) -> tuple[Ints, Floats, Mask]:
        histories = state.get_histories_by_id(users.strings[rows])
        is_active = get_active_mask(state, histories)
        active_count = np.count_nonzero(is_active)
        request_type = NEXT_CLICK if active_count == len(rows) > 0 else NEXT_VISIT
        items, scores = recommend_histories(histories, request_type)
        if 0 < active_count < len(rows):
            active = histories.take(np.flatnonzero(is_active))
            items[is_active], scores[is_active] = recommend_histories(active, NEXT_CLICK)
        return items, scores, histories.positives.items.lengths > 0

    def recommend_shard(rows: Ints) -> Sequence[NDArray[Any]]:
        parts = map_batches(recommend_rows, rows, max(1, BATCH_SIZE * 50 // max(50, k)))
        return [*map(np.concatenate, zip(*parts, strict=True))] if parts[1:] else parts[0]

    for start in range(0, max(1, len(users)), size := max(1, BATCH_ROWS // k)):
        rows = np.arange(start, min(start + size, len(users)))
        items, scores, is_known = map_shards(recommend_shard, rows)
        sources = SOURCES[is_known.astype(np.intp)]
        yield _flatten_lists(state, "user_id", users.raw[rows], items, scores, sources)
        on_progress(start + len(rows))


def find_similar_items(state: ModelState, request: Request) -> Columns:
    anchors, allowed = _resolve_items(state, request.items), request.get_allowed_items(state)
    _check_result_size(state, len(anchors), k := min(request.k, len(allowed)))

    def search_batch(batch: Ints) -> tuple[Ints, Floats]:
        top_k = TopKFilter(allowed, RaggedArray.from_singletons(batch), k)
        return search_similar_items(state.pipeline, batch, top_k)

    items, scores = map(np.concatenate, zip(*map_batches(search_batch, anchors), strict=True))
    return _flatten_lists(state, "target_item_id", state.items.ids.raw[anchors], items, scores)


def rank(state: ModelState, request: Request) -> Columns:
    """Unknown and unavailable items come last, in the order given, with no score."""
    (query, user_id, source), ids = resolve_context(state, request), state.items.ids
    given = dict.fromkeys(map(format_id, to_id_list(request.items, column_names.ITEM)))
    items = ids.restore_leading_zeros(ids.cast_ids(given), "the items")
    indices = ids.get_indices(items.strings)
    is_known = (indices != UNKNOWN) & state.catalogue[indices]
    distinct, inverse = np.unique(indices[is_known], return_inverse=True)
    scores, candidates = np.full(len(items), np.nan, np.float32), RaggedArray.from_lists([distinct])
    scores[is_known] = state.pipeline.score(query, candidates, is_exposed=True)[inverse]
    is_unavailable = is_known & ~state.items.available[indices]
    scores[is_unavailable] = np.nan
    order = np.lexsort((indices * (is_known & ~is_unavailable), -scores))
    sources = np.array(["unknown", source, "unavailable"], object)[is_known * (1 + is_unavailable)]
    columns = {
        "user_id": user_id.repeat(len(order)),
        "item_id": items.raw[order],
        "score": scores[order],
        "rank": np.arange(1, len(order) + 1),
        "source": sources[order],
    }
    return _add_titles(state, columns, {"item_id": indices[order]})


def explain(state: ModelState, request: Request) -> Columns:
    """Return the largest parts of a score. Beyond k > 1 parts, the last row sums the rest."""
    target, ids, k = _resolve_items(state, [request.items]), state.items.ids, request.k
    query = resolve_context(state, request)[0]
    parts = state.pipeline.explain(query, int(target[0]))
    if len(parts) > k > 1:
        remainder = sum(part.contribution for part in parts[k - 1 :])
        parts[k - 1] = Explanation("everything else", remainder)
    del parts[k:]
    seeds, targets = np.array([part.item for part in parts], np.int32), target.repeat(len(parts))
    texts = [
        text
        if seed == UNKNOWN
        else text.replace("{}", state.items.titles[seed] or ids.strings[seed])
        for text, _, seed in parts
    ]
    columns = {
        "item_id": np.where(seeds == UNKNOWN, np.array(None), ids.raw[seeds].astype(object)),
        "contribution": np.array([part.contribution for part in parts], np.float32),
        "rank": np.arange(1, len(parts) + 1),
        "target_item_id": ids.raw[targets],
        "score": state.pipeline.score(query, RaggedArray.from_singletons(target)).repeat(
            len(parts)
        ),
        "reason": np.array(texts, object),
    }
    return _add_titles(state, columns, {"item_id": seeds, "target_item_id": targets})


def to_records(columns: Columns) -> list[dict[str, Any]]:
    """Return rows for JSON, with None for NaN."""
    cells = ([None if c != c else c for c in values.tolist()] for values in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _resolve_items(state: ModelState, items: Any) -> Ints:
    ids, given = state.items.ids, to_id_list(items, column_names.ITEM)
    spelled = ids.restore_leading_zeros(ids.cast_ids(given), "the items", distinct=False)
    indices = ids.get_indices(spelled.strings)
    if len(missing := np.flatnonzero((indices == UNKNOWN) | ~state.catalogue[indices])):
        raise RecnsError(
            f"The model has no clicks on {format_values(given[row] for row in missing)}. Check the "
            "id, or update the model, with events or with --items."
        )
    return indices


def _check_result_size(state: ModelState, list_count: int, k: int, hint: str = "") -> None:
    if list_count * min(k, len(state.catalogue)) > MAX_RESULT_ROWS:
        raise RecnsError(f"That is more than {MAX_RESULT_ROWS:,} rows. Ask for fewer{hint}.")


def _flatten_lists(
    state: ModelState, key: str, ids: NDArray[Any], items: Ints, scores: Floats, sources: Any = None
) -> Columns:
    """Return a row for each listed item. `ids` and `sources` have one value for each list."""
    rows, ranks = np.nonzero(items >= 0)
    indices = {"item_id": items[rows, ranks]}
    columns = {key: ids[rows], "item_id": state.items.ids.raw[indices["item_id"]]}
    columns |= {"score": scores[rows, ranks], "rank": ranks + 1}
    if sources is None:
        indices[key] = state.items.ids.get_indices(ids)[rows]
    else:
        columns["source"] = sources[rows]
    return _add_titles(state, columns, indices)


def _add_titles(state: ModelState, columns: Columns, item_indices: dict[str, Ints]) -> Columns:
    """Insert a title after each column of items, if the model has titles."""
    if column_names.TITLE_COLUMN not in state.items.columns:
        return columns
    result: Columns = {}
    for name, values in columns.items():
        result[name] = values
        if (indices := item_indices.get(name)) is not None:
            result[name.replace("item_id", "title")] = titles = state.items.titles[indices]
            titles[indices == UNKNOWN] = ""
    return result
