"""A worker's asynchronous reads from and writes to the event store, with timeouts."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any, TypeVar

from recns.errors import RecnsError
from recns.online.database import TIMEOUT_SECONDS, EventStoreUnavailableError
from recns.online.state import OnlineModelState
from recns.online.updater import OnlineUpdater, Page
from recns.server.reloader import POLL_SECONDS, LoadedModel, ModelReloader
from recns.server.schemas import StoreStatus

logger = logging.getLogger(__name__)

T = TypeVar("T")
READ_TIMEOUT_SECONDS, WRITE_TIMEOUT_SECONDS = 1, TIMEOUT_SECONDS + 1
COMMIT_TIMEOUT_SECONDS = 2 * TIMEOUT_SECONDS
"""The extra time for a write that has started. The database's own timeouts end it sooner."""


class WriteTimeoutError(RecnsError):
    """A write has started and has not ended, so it may or may not be stored."""


class EventStoreClient:
    def __init__(self, reloader: ModelReloader) -> None:
        self.reloader, self.store, self.metrics = reloader, reloader.event_store, reloader.metrics
        self.server_state = self.metrics.server_state
        self.status: StoreStatus = "none" if self.store is None else "ok"
        self._generation = self.server_state.generation
        self._reader, self._writer, self._prober = (ThreadPoolExecutor(1) for _ in range(3))
        self._sync_lock = asyncio.Lock()
        self._pending_sync: asyncio.Task[LoadedModel] | None = None

    @property
    def is_draining(self) -> bool:
        return self._generation != self.server_state.generation

    async def get_loaded_model(self) -> LoadedModel:
        """Return the model with every record that any worker acknowledged before this call."""
        return await self._request_sync() if self.status == "ok" else self.reloader.loaded_model

    async def get_state(self) -> OnlineModelState:
        """The result is valid until the next `await`, since new records modify it in place."""
        return (await self.get_loaded_model()).updater.state

    async def write(self, method: Callable[..., T], *arguments: Any) -> T:
        """Return method(store, *arguments), called on the writer thread.

        EventStoreUnavailableError means that the write has failed, or will never start.
        """
        if self.store is None:
            raise EventStoreUnavailableError("Writes are disabled by --events none.")
        future = self._writer.submit(method, self.store, *arguments)
        result = asyncio.wrap_future(future)
        await asyncio.wait([result], timeout=WRITE_TIMEOUT_SECONDS)
        if future.cancel():
            raise EventStoreUnavailableError("The event store is overloaded. Retry later.")
        try:
            return await asyncio.wait_for(result, COMMIT_TIMEOUT_SECONDS)
        except TimeoutError:
            self.server_state.write_failed = True
            raise WriteTimeoutError(
                "The event store has not confirmed the write. Retry with the same Idempotency-Key."
            ) from None
        except EventStoreUnavailableError as error:
            if not self.server_state.write_failed:
                logger.warning("A write failed. %s", error)
            self.server_state.write_failed = True
            raise EventStoreUnavailableError("The event store is down. Retry later.") from None

    @asynccontextmanager
    async def poll_in_background(self) -> AsyncIterator[None]:
        """Polling keeps an idle worker up to date, and detects the store's recovery."""

        async def poll_store() -> None:
            probe = None
            while self.store is not None:
                await self._request_sync()
                if self.server_state.write_failed and (probe is None or probe.done()):
                    probe = self._prober.submit(self._probe_store)
                await asyncio.sleep(POLL_SECONDS)

        task = asyncio.create_task(poll_store())
        yield
        task.cancel()

    def _probe_store(self) -> None:
        assert self.store is not None
        with suppress(EventStoreUnavailableError):
            self.store.check_writable()
            self.server_state.write_failed = False

    def _request_sync(self) -> "asyncio.Future[LoadedModel]":
        """All callers that arrive before a synchronization starts share it."""
        if self._pending_sync is None:
            self._pending_sync = asyncio.create_task(self._sync_model(), context=Context())
        return asyncio.shield(self._pending_sync)

    async def _sync_model(self) -> LoadedModel:
        async with self._sync_lock:
            self._pending_sync, loaded_model = None, self.reloader.loaded_model
            updater = loaded_model.updater
            try:
                while not updater.apply(await self._fetch_page(updater)):
                    pass
                if self.status == "down":
                    logger.info("The event store is available again.")
                self.status = "ok"
            except EventStoreUnavailableError as error:
                if self.status == "ok":
                    logger.warning("Serving without new events. %s", error)
                self.status = "down"
            if updater.deferred_position > self.server_state.deferred_position:
                self.server_state.deferred_position = updater.deferred_position
            return loaded_model

    async def _fetch_page(self, updater: OnlineUpdater) -> Page:
        assert self.store is not None
        if self.store.file and updater.store_id and self.status == "ok":
            await asyncio.sleep(0)  # lets other tasks run between pages
            return updater.fetch(self.store)  # in WAL mode, writers never block SQLite's readers
        future = self._reader.submit(updater.fetch, self.store)
        return await self._wait_for_result(future, READ_TIMEOUT_SECONDS)

    async def _wait_for_result(self, future: Future[T], timeout_seconds: float) -> T:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(future), timeout_seconds)
        except TimeoutError:
            raise EventStoreUnavailableError(
                f"The request to event store {self.store} timed out after {timeout_seconds} s."
            ) from None
