"""The server's background work: reloading the model file, and purging deleted users from it."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from recns.errors import RecnsError
from recns.io.archive import read_content_hash
from recns.model import inference
from recns.model.erasure import merge_tombstones
from recns.model.request import Request
from recns.model.state import ModelState
from recns.online.cursors import skip_lost_positions
from recns.online.database import EventStoreUnavailableError
from recns.online.erasure import purge_users, read_tombstones, record_tombstones
from recns.online.event_store import EventStore
from recns.online.locations import NO_STORE, check_owner, set_owner
from recns.online.model_files import copy_owner, get_file_signature, read_tombstone_file
from recns.online.repository import ModelRepository
from recns.online.updater import OnlineUpdater
from recns.retrieval.approximate import create_serving_index
from recns.server.metrics import SharedMetrics

logger = logging.getLogger(__name__)

LoadState = Callable[[Path, str | None], ModelState]
"""Loads a model, given its path and the URL of its event store if that is available."""
POLL_SECONDS = 0.25
RETRY_SECONDS = 2
COOLDOWN_FACTOR = 5
"""Deferred item changes trigger a reload only after this multiple of the last load's duration."""


class LoadedModel(NamedTuple):
    updater: OnlineUpdater
    version: str
    loaded_at: datetime
    position: int
    """The updater's position in the event store at `loaded_at`."""


class ModelReloader:
    """Loads and warms up a replacement beside the served model, then swaps them atomically."""

    def __init__(
        self,
        path: Path,
        load_state: LoadState,
        event_store: EventStore | None,
        metrics: SharedMetrics,
    ) -> None:
        self.path, self.event_store, self.metrics = path, event_store, metrics
        self._repository = ModelRepository(path, NO_STORE)
        self._load_state, self._signature = load_state, get_file_signature(path)
        self._retry_at, self._last_error, self._is_purged = 0.0, "", False
        self._head, self._checkpoint_head, self._needs_reload = ("", 0), ("", 0), False
        if event_store and event_store.file and self._signature and not event_store.file.exists():
            with suppress(EventStoreUnavailableError):
                event_store.get_head()
                event_store.close()
                copy_owner(path, event_store.file)
        try:
            self._load_model(event_store, is_start=True)
        except EventStoreUnavailableError:  # a worker reports it
            self._load_model(None)
            self._needs_reload = True

    def reload(self) -> bool:
        """Return whether a new model was loaded. While the store is down, the old one serves on."""
        signature, shared = get_file_signature(self.path), self.metrics.server_state
        is_stale = (
            shared.deferred_position > self.loaded_model.position
            and time.monotonic() > self._cooldown_until
        )
        try:
            self._needs_reload |= self._is_store_restored()
            is_stale |= self._needs_reload
            if signature == self._signature and (shared.reload_failed or not is_stale):
                return False
            self._load_model(self.event_store)
        except EventStoreUnavailableError:
            return False
        except Exception as error:  # no failure may stop the served model
            self._signature, shared.reload_failed = signature, True
            logger.warning("Still serving the previous model. %s", error)
            return False
        self._signature, self._needs_reload, shared.reload_failed = signature, False, False
        logger.info("Serving the new %s.", self.path)
        return True

    def maintain_store(self) -> None:
        """Purge deleted users, and move SQLite's write-ahead log into its file while it is idle."""
        self.purge_deleted_users()
        if self.event_store and self.event_store.file:
            with suppress(EventStoreUnavailableError):
                head = self.event_store.get_head()
                if self._checkpoint_head != head == self._head and self.event_store.checkpoint():
                    self._checkpoint_head = head

    def purge_deleted_users(self) -> None:
        """Apply the tombstones of the store and of the model to both."""
        if (store := self.event_store) is None or time.monotonic() < self._retry_at:
            return
        shared = self.metrics.server_state
        try:
            _, head = store.get_head()
            if not self._is_purged or read_tombstones(store, shared.purged_position):
                record_tombstones(store, self.loaded_model.updater.state.tombstones)
                try:
                    purge_users(store)
                finally:
                    self._repository.purge_model_files(read_tombstones(store))
        except RecnsError as error:
            if str(error) != self._last_error:
                logger.warning("Any deleted users are hidden, but not yet purged. %s", error)
            self._retry_at, self._last_error = time.monotonic() + RETRY_SECONDS, str(error)
        else:
            shared.purged_position, self._is_purged, self._last_error = head, True, ""

    def prepare_updater(self, updater: OnlineUpdater, requires_store: bool) -> None:
        """Catch up an `updater` that no worker uses yet, and build the tables that they share."""
        try:
            updater.catch_up(self.event_store)
        except EventStoreUnavailableError:
            if requires_store:  # otherwise a worker reports it, and catches up later
                raise
        state = updater.state
        user = state.histories.events.user_ids.strings[state.histories.sequences.lengths.argmax()]
        item = state.events.item_ids.strings[state.catalogue.argmax()]
        inference.recommend(state, Request(user))
        inference.recommend(state, Request(basket=[item]))
        inference.find_similar_items(state, Request(items=item))
        inference.explain(state, Request(user, [item], item))
        updater.warm_up()

    def _is_store_restored(self) -> bool:
        """Return whether the store has another id, or an earlier head, than at the last call."""
        if self.event_store is None:
            return False
        (old_id, old_position), self._head = self._head, self.event_store.get_head()
        if is_restored := old_id not in ("", self._head[0]) or self._head[1] < old_position:
            self.metrics.server_state.deferred_position = 0
        return is_restored

    def _load_model(self, store: EventStore | None, is_start: bool = False) -> None:
        started_at = time.monotonic()
        url = store.url.render_as_string(hide_password=False) if store else None
        state, version = self._load_state(self.path, url), read_content_hash(self.path)
        tombstones = merge_tombstones(state.tombstones, read_tombstone_file(self.path))
        if store is not None:
            if is_start:
                check_owner(store, state, self.path)
            try:
                skip_lost_positions(store, state)
                record_tombstones(store, tombstones)
                set_owner(store, self.path, state.events)
            except EventStoreUnavailableError:  # a store that is only full can still be read
                self.metrics.server_state.write_failed = True
        pipeline = state.pipeline.with_index_factory(create_serving_index)
        updater = OnlineUpdater(replace(state, pipeline=pipeline))
        updater.hide_users(tombstones)
        self.prepare_updater(updater, requires_store=store is not None)
        self.loaded_model = LoadedModel(updater, version, datetime.now(UTC), updater.position)
        self._cooldown_until = time.monotonic() + COOLDOWN_FACTOR * (time.monotonic() - started_at)
        self._is_purged = False
