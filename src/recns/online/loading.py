"""Loading a model with its event store's pending records, so that it answers as a server does."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from recns.io.paths import PathLike
from recns.model.erasure import Tombstones, find_deleted_rows
from recns.model.state import ModelState
from recns.online.locations import open_event_store
from recns.online.repository import ModelRepository

if TYPE_CHECKING:
    from recns.online.stored_events import StoredEvents

ItemChange = tuple[Callable[[ModelState], ModelState], float]
"""A function that applies an item table, and the time at which that table was written."""


class PendingEvents(NamedTuple):
    """The events after a model's cursor, of the users who were not deleted by `tombstones`."""

    store_id: str
    stored: "StoredEvents"
    tombstones: Tombstones

    def apply_to(self, trained: ModelState) -> ModelState:
        """Return a state for inference only. `trained` is not changed."""
        from recns.online.updater import OnlineUpdater

        deleted = dict(trained.tombstones.items() - self.tombstones.items())
        stored = self.stored.select(~find_deleted_rows(self.stored.events, deleted, np.inf))
        updater = OnlineUpdater(trained)
        updater.add_pending_events(self.store_id, stored)
        updater.catch_up(None)
        return updater.state


def load_with_store(
    path: PathLike, events: PathLike | None, trainable: bool, item_change: ItemChange | None = None
) -> tuple[ModelState, PendingEvents | None]:
    """Return the model with its store's item changes and deletions, and the pending events."""
    repository = ModelRepository(path, events)
    state = repository.load(trainable)
    if (location := repository.find_store(state)) is None:
        return apply_item_change(state, None, item_change), None
    from recns.online.cursors import StoreSnapshot

    with open_event_store(location) as store:
        snapshot = StoreSnapshot.from_store(store, state.tombstones)
        state = snapshot.apply_changes(state)
        stored = snapshot.read_events(snapshot.find_start(state), state.events.read_options)
    pending = PendingEvents(snapshot.store_id, stored, state.tombstones)
    return apply_item_change(state, location, item_change), pending if stored.events else None


def apply_item_change(
    state: ModelState, location: PathLike | None, item_change: ItemChange | None
) -> ModelState:
    """Apply an item table in its order among the store's changes: the later one wins."""
    if item_change is None:
        return state
    apply_table, written_at = item_change
    if location is None:
        return apply_table(state)
    from recns.online.cursors import StoreSnapshot

    with open_event_store(location) as store:
        snapshot = StoreSnapshot.from_store(store, {})
        state = apply_table(snapshot.apply_item_changes(state))
        return snapshot.apply_item_changes(state, written_at)
