"""Locating the event store of a model file, and checking that it belongs to that model."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from recns.data.events import Events
from recns.data.ids import UNKNOWN
from recns.errors import RecnsError
from recns.io.paths import PathLike, resolve_path
from recns.model.serialization import load_model
from recns.model.state import ModelState

if TYPE_CHECKING:
    from recns.online.event_store import EventStore

logger = logging.getLogger(__name__)

NO_STORE = "none"
STORE_VARIABLE = "RECNS_EVENTS"
OWNER_ITEM_COUNT = 100
"""A store records the path of its model, and this many of the model's recently popular items."""
MIN_ITEM_OVERLAP = 0.1


class UnrelatedStoreError(RecnsError):
    """The event store belongs to another model."""


def get_default_store_path(model_path: PathLike) -> Path:
    return Path(f"{resolve_path(model_path)}.events")


def get_store_location(model_path: PathLike, location: PathLike | None) -> PathLike | None:
    """Return `location`, or else RECNS_EVENTS, or else the default path. NO_STORE gives None."""
    location = location or os.environ.get(STORE_VARIABLE) or get_default_store_path(model_path)
    return None if location == NO_STORE else location


def find_event_store(
    model_path: PathLike, location: PathLike | None, state: ModelState | None = None
) -> PathLike | None:
    """Return the location of the existing store of `state`, the model at `model_path`, if any."""
    default_path, found = (
        get_default_store_path(model_path),
        get_store_location(model_path, location),
    )
    if state is not None and found not in (None, default_path):
        try:
            with open_event_store(found or "") as store:
                check_owner(store, state, model_path)
        except UnrelatedStoreError as error:
            if location is not None:
                raise
            logger.warning("Ignoring %s. %s", STORE_VARIABLE, error)
            found = default_path
    return None if location is None and found == default_path and not found.exists() else found


@contextmanager
def open_event_store(location: PathLike) -> Iterator["EventStore"]:
    from recns.online.event_store import EventStore

    with closing(EventStore(location)) as event_store:
        if event_store.file and not event_store.file.is_file():
            raise RecnsError(f"There is no event store {event_store}. Check the path.")
        yield event_store


def set_owner(store: "EventStore", model_path: PathLike, events: Events) -> None:
    rows = np.ones(len(events), bool)
    if events.timestamps is not None:
        rows = events.timestamps >= np.median(events.timestamps)
    counts = np.bincount(events.items[rows], minlength=len(events.item_ids))
    top = np.argsort(-counts, kind="stable")[: min(OWNER_ITEM_COUNT, np.count_nonzero(counts))]
    owner = {"path": str(resolve_path(model_path)), "items": sorted(events.item_ids.strings[top])}
    if store.get_metadata("owner") != owner:
        store.set_metadata("owner", owner)


def check_owner(store: "EventStore", state: ModelState, model_path: PathLike | None = None) -> None:
    """A store belongs to the model beside it, to one that has read it, or to one of its items."""
    default_path = model_path and get_default_store_path(model_path)
    is_beside = store.file is not None and resolve_path(store.file) == default_path
    if not is_beside and store.get_head()[0] not in state.cursors:
        check_items(store, state.events)


def check_items(store: "EventStore", events: Events) -> None:
    if (owner := store.get_metadata("owner")) and store.get_head()[1]:
        overlap = np.mean(events.item_ids.get_indices(owner["items"]) != UNKNOWN)
        if overlap < MIN_ITEM_OVERLAP:
            raise UnrelatedStoreError(
                f"The event store {store} belongs to the model {owner['path']}, and only "
                f"{overlap:.0%} of its popular items occur here. Pass --events with another "
                "store or 'none'. To reassign the store, run `recns train --force`."
            )


def check_successor(store: "EventStore", model_path: PathLike, state: ModelState | None) -> None:
    """`train` uses RECNS_EVENTS only to replace the store's model: unrelated logs may share ids."""
    (store_id, head), path = store.get_head(), resolve_path(model_path)
    if head and (owner := store.get_metadata("owner")) and Path(owner["path"]) != path:
        has_same_name = Path(owner["path"]).name == path.name
        if state is None or not (has_same_name or store_id in state.cursors):
            raise RecnsError(
                f"The event store in {STORE_VARIABLE} belongs to the model {owner['path']}, not "
                f"to {model_path}. Pass --events none, or --events with its URL to learn from it."
            )


def check_not_renamed(model_path: PathLike, state: ModelState) -> None:
    """Raise if the model, which has no store, seems to have left one under its former name."""
    expected_path = get_default_store_path(model_path)
    for path in find_orphans(model_path, ".events"):
        is_own = False
        with suppress(RecnsError), open_event_store(path) as store:
            check_owner(store, state)
            is_own = store.get_head()[1] > 0
        if is_own:
            raise RecnsError(
                f"{model_path} has no event store, and {path} has no model. If the model was "
                f"renamed, rename the store to {expected_path.name}. Otherwise pass --events none."
            )


def check_new_store(model_path: PathLike, store_path: Path) -> None:
    """Raise if a server would start an empty store for a model that has had one."""
    state = load_model(model_path, trainable=False)
    check_not_renamed(model_path, state)
    if state.cursors:
        raise RecnsError(
            f"{model_path} has learned from an event store, and there is none at {store_path}. "
            f"Move that store there, or pass --events {store_path} to start an empty one."
        )


def find_orphans(model_path: PathLike, suffix: str) -> list[Path]:
    """Return the files with `suffix` in the model's directory whose own model is missing."""
    paths = resolve_path(model_path).parent.glob(f"?*{suffix}")
    return [path for path in paths if path.is_file() and not path.with_suffix("").exists()]
