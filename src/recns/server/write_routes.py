"""The write routes. Each responds once its change is durable."""

import asyncio
import hashlib
import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response

from recns.model.erasure import Tombstones, create_tombstones, hash_user_id
from recns.online import ingestion
from recns.online.erasure import compute_purged_key
from recns.online.event_store import DELETION_PENDING, EVENTS, ITEMS, EventStore
from recns.server import schemas
from recns.server.middleware import AccessPolicy
from recns.server.store_client import EventStoreClient

PURGE_TIMEOUT_SECONDS = 4
"""How long DELETE waits for the files to be rewritten."""


def add_routes(app: FastAPI, store_client: EventStoreClient, access_policy: AccessPolicy) -> None:
    async def authorize_write(request: Request) -> None:
        access_policy.require_trusted_client(request)

    store_down: dict[str, Any] = {"model": schemas.Error, "description": "The event store is down"}
    purging = {"model": schemas.DeletionResult, "description": "Hidden, and not yet purged"}
    router = APIRouter(dependencies=[Depends(authorize_write)], responses={503: store_down})

    @router.post("/events")
    async def post_events(
        events: schemas.EventBatch, idempotency_key: Annotated[str | None, Header()] = None
    ) -> schemas.WriteResult:
        """Store a batch of events atomically. A retry is stored once."""
        state = await store_client.get_state()
        rows = ingestion.build_event_rows(state, events)
        key, window_start = ingestion.compute_retry_key(events, rows, idempotency_key)
        is_purged = _is_purged_batch(len(events), rows, state.tombstones)
        purged_key = compute_purged_key(rows, state.tombstones) if is_purged else None
        if idempotency_key is not None:
            suffix = hashlib.sha256(idempotency_key.encode()).hexdigest()[:16]
            key, purged_key = key and key + suffix, purged_key and purged_key + suffix
        is_new = await store_client.write(_append_events, rows, key, purged_key, window_start)
        store_client.metrics.count_events(len(rows) * is_new)
        return schemas.WriteResult(accepted=len(rows), repeated=not is_new)

    @router.put("/items")
    async def put_items(items: schemas.ItemBatch) -> schemas.WriteResult:
        """Add items or update the given cells. A null clears a cell."""
        rows = ingestion.build_item_rows(await store_client.get_state(), items)
        await store_client.write(EventStore.append, ITEMS, rows)
        await store_client.get_state()
        return schemas.WriteResult(accepted=len(items))

    @router.delete("/users/{user_id:path}", responses={202: purging})
    async def delete_user(user_id: schemas.PathId, response: Response) -> schemas.DeletionResult:
        """Delete a user from the event store, the model and its previous version."""
        tombstones = create_tombstones(await store_client.get_state(), [user_id])
        position = await store_client.write(_append_deletion, tombstones)
        deadline = time.monotonic() + PURGE_TIMEOUT_SECONDS
        while store_client.server_state.purged_position < position and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        is_purged = store_client.server_state.purged_position >= position
        response.status_code = 200 if is_purged else 202
        return schemas.DeletionResult(erased=is_purged)

    app.include_router(router)


def _append_deletion(store: EventStore, tombstones: Tombstones) -> int:
    store.append(DELETION_PENDING, list(tombstones.items()))
    return store.get_head()[1]


def _is_purged_batch(event_count: int, rows: list[Any], tombstones: Tombstones) -> bool:
    """Whether the batch has a deleted user, so that an earlier copy has lost its retry key."""
    user_ids = {row[0] for row in rows} - {None} if tombstones else ()
    return len(rows) < event_count or any(hash_user_id(user) in tombstones for user in user_ids)


def _append_events(
    store: EventStore, rows: list[Any], key: str | None, purged_key: str | None, since: float
) -> bool:
    if purged_key is not None and store.has_key(purged_key, since):
        return False
    return store.append(EVENTS, rows, key, since)
