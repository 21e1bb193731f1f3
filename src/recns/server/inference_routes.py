"""The inference routes. Each takes under a millisecond, so they run on the event loop."""

import asyncio
from dataclasses import replace
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from pydantic_core import to_json

from recns.data.ids import format_id
from recns.model import inference
from recns.model.inference import to_records
from recns.online.updater import OnlineUpdater
from recns.server import schemas
from recns.server.middleware import AccessPolicy
from recns.server.store_client import EventStoreClient

Records = list[dict[str, Any]]
BATCH_LOOP_ITERATIONS = 8
"""Event loop iterations for which a batch stays open: as many as parsing a request takes."""


def add_routes(app: FastAPI, store_client: EventStoreClient, access_policy: AccessPolicy) -> None:
    batcher = RequestBatcher()

    @app.post("/recommend", response_model=list[schemas.ResultRow])
    async def recommend(body: schemas.RecommendRequest) -> Response:
        """Return the top k items for a user, a history, a session or a basket."""
        access_policy.authorize_user(body.session_id if body.user_id is None else body.user_id)
        updater = (await store_client.get_loaded_model()).updater
        request = body.to_request()
        is_batchable = body.history is body.allow is body.deny is body.where is None
        if is_batchable and body.basket is body.session_id is None and body.user_id is not None:
            return to_response(await batcher.recommend(updater, request))
        return to_response(to_records(inference.recommend(updater.state, request)))

    @app.get("/recommend", response_model=list[schemas.ResultRow])
    async def recommend_by_query(
        query: Annotated[schemas.RecommendQuery, Query()], request: Request
    ) -> Response:
        """Like POST /recommend, with the fields as query parameters and `where` as JSON."""
        for name, value in query:
            if not isinstance(value, list) and len(request.query_params.getlist(name)) > 1:
                raise HTTPException(422, f"The query parameter {name!r} is repeated. Give it once.")
        return await recommend(query)

    @app.post("/similar", response_model=list[schemas.ResultRow])
    async def find_similar_items(body: schemas.SimilarRequest) -> Response:
        """Return the k items most similar to `item_id`."""
        state = await store_client.get_state()
        return to_response(to_records(inference.find_similar_items(state, body.to_request())))

    @app.post("/rank", response_model=list[schemas.ResultRow])
    async def rank_items(body: schemas.RankRequest) -> Response:
        """Sort `items` by their score for a user or a history."""
        access_policy.authorize_user(body.session_id if body.user_id is None else body.user_id)
        state = await store_client.get_state()
        return to_response(to_records(inference.rank(state, body.to_request())))

    @app.post("/explain", response_model=list[schemas.ResultRow])
    async def explain_score(body: schemas.ExplainRequest) -> Response:
        """Return the contributions that sum to an item's score. They name the user's items."""
        access_policy.authorize_user(body.session_id if body.user_id is None else body.user_id)
        state = await store_client.get_state()
        return to_response(to_records(inference.explain(state, body.to_request())))


class RequestBatcher:
    """Scores concurrent requests that differ only in user_id as one batch, with equal results."""

    def __init__(self) -> None:
        self._batches: dict[tuple[Any, ...], tuple[set[str], asyncio.Task[dict[str, Records]]]] = {}

    async def recommend(self, updater: OnlineUpdater, request: inference.Request) -> Records:
        user_id, known_ids = format_id(request.users), updater.state.events.user_ids
        key = updater, replace(request, users=None), known_ids.cast_ids([user_id]).is_integer
        if key not in self._batches:
            self._batches[key] = set(), asyncio.create_task(self._run_batch(key))
        user_ids, task = self._batches[key]
        user_ids.add(user_id)
        return (await task)[user_id]

    async def _run_batch(self, key: tuple[Any, ...]) -> dict[str, Records]:
        for _ in range(BATCH_LOOP_ITERATIONS):
            await asyncio.sleep(0)
        (user_ids, _), (updater, request, _) = self._batches.pop(key), key
        request = replace(request, users=list(user_ids))
        records_by_user: dict[str, Records] = {user_id: [] for user_id in user_ids}
        for row in to_records(inference.recommend(updater.state, request)):
            records_by_user[str(row["user_id"])].append(row)
        return records_by_user


def to_response(records: Records) -> Response:
    return Response(to_json(records), media_type="application/json")
