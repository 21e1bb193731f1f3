"""The lookup routes: item and user search, filter columns, and a user's events."""

import asyncio
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, HTTPException, Query, Request, Response

from recns.data.events import DISLIKE, IMPRESSION_ONLY, POSITIVE
from recns.data.item_columns import LabelColumn, VectorColumn, get_type_name
from recns.data.item_table import ItemTable
from recns.errors import format_values
from recns.model.inference import to_records
from recns.server import schemas
from recns.server.inference_routes import to_response
from recns.server.middleware import AccessPolicy
from recns.server.search import search_table
from recns.server.store_client import EventStoreClient

OUTCOME_NAMES = {POSITIVE: "taken", IMPRESSION_ONLY: "skipped", DISLIKE: "disliked"}
MAX_LABELS = 200


def add_routes(app: FastAPI, store_client: EventStoreClient, access_policy: AccessPolicy) -> None:
    @app.get("/items", response_model=list[dict[str, Any]])
    async def find_items(query: Annotated[schemas.ItemQuery, Query()]) -> Response:
        """Return the items in `item_id`, or the k whose title or id best matches `q`."""
        state = await store_client.get_state()
        if query.item_id is not None:
            indices = state.items.ids.get_known_indices(query.item_id, "the items")
        else:
            popularity = np.where(state.catalogue, state.pipeline.popularity.counts, -1)
            indices = await asyncio.to_thread(
                search_table, state.items, query.q, popularity, query.k
            )
        return to_response([_get_item_record(state.items, index) for index in indices])

    @app.get("/columns")
    async def get_columns() -> list[schemas.Column]:
        """Return the item columns that `where` can filter by."""
        return [
            schemas.Column(name=name, holds=get_type_name(column), values=_get_top_labels(column))
            for name, column in (await store_client.get_state()).items.columns.items()
            if not isinstance(column, VectorColumn)
        ]

    @app.get("/users", response_model=list[schemas.UserRow])
    async def find_users(
        request: Request, query: Annotated[schemas.SearchQuery, Query()]
    ) -> Response:
        """Return the model's users whose id contains every word of `q`, most recent first."""
        access_policy.require_trusted_client(request)
        state = await store_client.get_state()
        user_ids, histories = state.events.user_ids, state.trained.histories
        times = histories.events.timestamps
        priority = (
            histories.sequences.lengths if times is None else times[histories.offsets[1:] - 1]
        )[: len(user_ids)]
        matches = user_ids[
            await asyncio.to_thread(search_table, user_ids, query.q, priority, query.k)
        ]
        state = await store_client.get_state()
        counts = state.get_histories_by_id(matches.strings).sequences.lengths
        columns = {"user_id": matches.raw[counts > 0], "events": counts[counts > 0]}
        return to_response(to_records(columns))

    @app.get("/users/{user_id:path}", response_model=list[schemas.UserEventRow])
    async def get_events(
        request: Request,
        user_id: schemas.PathId,
        query: Annotated[schemas.UserEventsQuery, Query()],
    ) -> Response:
        """Return a user's last k events, newest first."""
        access_policy.require_trusted_client(request)
        state = await store_client.get_state()
        events = state.get_histories_by_id(np.array([user_id], object)).events
        if not len(events := events.select(slice(-1, -query.k - 1, -1))):
            raise HTTPException(404, f"The user {format_values([user_id])} has no events.")
        nulls = np.full(len(events), None)
        event_types = np.append(events.event_type_names.strings, nulls[:1])
        columns = {
            "item_id": state.items.ids.raw[events.items],
            "title": np.array(
                [title or None for title in state.items.titles[events.items]], object
            ),
            "outcome": np.array([OUTCOME_NAMES[outcome] for outcome in events.outcomes.tolist()]),
            "event": nulls if events.event_types is None else event_types[events.event_types],
            "rating": nulls if events.ratings is None else events.ratings.astype(float).round(6),
            "timestamp": nulls if events.timestamps is None else events.timestamps,
        }
        return to_response(to_records(columns))


def _get_item_record(items: ItemTable, index: int) -> dict[str, Any]:
    cells = items.get_record(index).items()
    return {
        name: cell for name, cell in cells if not isinstance(items.columns.get(name), VectorColumn)
    }


def _get_top_labels(column: object) -> list[str]:
    if not isinstance(column, LabelColumn):
        return []
    counts = column.items_by_label.lengths
    indices = np.argsort(-counts, kind="stable")[:MAX_LABELS]
    return sorted(column.names.strings[indices[counts[indices] > 0]])
