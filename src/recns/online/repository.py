"""A model file, its previous version and its event store. Every writer goes through here."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from recns.data.events import Events
from recns.data.ids import UNKNOWN
from recns.errors import RecnsError
from recns.io.archive import read_archive
from recns.io.paths import PathLike
from recns.model import erasure
from recns.model.erasure import Tombstones, merge_tombstones
from recns.model.serialization import load_model, save_model
from recns.model.state import ModelState
from recns.online import locations, model_files
from recns.online.locations import find_event_store, open_event_store
from recns.online.model_files import get_file_signature, get_previous_path

if TYPE_CHECKING:
    from recns.online.event_store import EventStore

logger = logging.getLogger(__name__)

MIN_EVENT_FRACTION = 0.25
"""A log of the model's items with under this fraction of its events is taken for a partial log."""
PUBLISH_TIMEOUT_SECONDS = 60
"""How long `publish` waits for the lock, since failing would discard a trained model."""
ARRAY_PREFIXES = "parameters/", "events/", "items/", "rankers/", "retrievers/", "sources/"


class ModelRepository:
    """`events` is the event store's location, NO_STORE, or None for the default."""

    def __init__(self, path: PathLike, events: PathLike | None = None) -> None:
        self.path, self._events, self._is_locked = path, events, False

    @contextmanager
    def lock(self, timeout_seconds: float = 0) -> Iterator[None]:
        """Exclude other writers. It is reentrant, so it can span loading and publishing."""
        was_locked = self._is_locked
        with nullcontext() if was_locked else model_files.lock_model(self.path, timeout_seconds):
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = was_locked

    def load(self, trainable: bool = True) -> ModelState:
        """Return the model without its deleted users, even if the file is an older copy."""
        state = load_model(self.path, trainable=trainable)
        return erasure.apply_tombstones(state, model_files.read_tombstone_file(self.path))

    def find_store(self, state: ModelState) -> PathLike | None:
        """Return the location of the store of `state`, the model at this path, if it has one."""
        location = find_event_store(self.path, self._events, state)
        if location is None and locations.get_store_location(self.path, self._events):
            locations.check_not_renamed(self.path, state)
            if state.cursors:
                logger.warning(
                    "%s has learned from an event store, but has none now, so later events, item "
                    "changes and deletions are missing. Pass --events with its location or 'none'.",
                    self.path,
                )
        return location

    def publish(self, state: ModelState) -> None:
        """Replace the model, and keep the old one as the previous version.

        The tombstones of `state`, the old model and the event store then hold in all of them.
        """
        with self.lock(PUBLISH_TIMEOUT_SECONDS):
            old_state = _load_if_valid(self.path)
            tombstones = merge_tombstones(state.tombstones, self._read_tombstones(old_state))
            location, is_intact = None, old_state is not None
            del old_state
            with _warn_of_store_errors():
                location = find_event_store(self.path, self._events, state)
                tombstones = _record_in_store(location, tombstones)
            state = _inherit_tombstones(state, tombstones)
            model_files.write_tombstone_file(self.path, tombstones)

            def keep_previous() -> None:
                if is_intact and _is_readable(self.path):  # a damaged file must not replace it
                    model_files.keep_previous(self.path)

            save_model(state, self.path, keep_previous)
            self._purge_previous(tombstones)
            with _warn_of_store_errors():
                _purge_store(location)

    def roll_back(self) -> None:
        """Swap the model and its previous version, completing any interrupted erasure first."""
        with self.lock():
            state = _load_if_valid(self.path)
            tombstones = self._read_tombstones(state)
            self._purge_previous(tombstones)
            if state is not None:
                purge_file(self.path, tombstones)
        model_files.roll_back(self.path)

    def delete_users(self, users: list[object]) -> list[bool]:
        """Erase `users` from the store and both files. Return whether the model had each."""
        with self.lock():
            state = load_model(self.path, trainable=False)
            location = self.find_store(state)
            self._check_orphaned_versions(users)
            old_tombstones = _record_in_store(location, self._read_tombstones(state))
            tombstones = erasure.create_tombstones(replace(state, tombstones=old_tombstones), users)
            tombstones = merge_tombstones(old_tombstones, tombstones)
            erasure.apply_tombstones(state, tombstones)  # raises before anything is written
            model_files.write_tombstone_file(self.path, tombstones)
            try:
                tombstones = _record_in_store(location, tombstones)
                _purge_store(location)
                tombstones = _record_in_store(location, tombstones)  # with the store's sessions
            finally:
                self.purge_model_files(tombstones)
        return list(erasure.find_users(state.events.user_ids, users) != UNKNOWN)

    def purge_model_files(self, tombstones: Tombstones) -> None:
        """Apply `tombstones` to the model and its previous version, each in place."""
        recorded = model_files.read_tombstone_file(self.path)
        tombstones = merge_tombstones(recorded, tombstones)
        paths = self.path, get_previous_path(self.path)
        if tombstones is recorded and all(_has_tombstones(path, recorded) for path in paths):
            return
        with self.lock():
            tombstones = merge_tombstones(model_files.read_tombstone_file(self.path), tombstones)
            model_files.write_tombstone_file(self.path, tombstones)
            self._purge_previous(tombstones)
            purge_file(self.path, tombstones)

    def prepare_training_events(
        self, events: Events, force: bool
    ) -> tuple[Events, PathLike | None]:
        """Return the `events` of a successor model without deleted users, and its store's location.

        Without `force`, a partial log and another model's store are refused.
        """
        state = _load_if_valid(self.path)
        if state is not None:
            self._check_log_size(state, events, force)
        location = find_event_store(self.path, self._events)
        if location is not None:
            with open_event_store(location) as store:
                self._check_store(store, state, events, force)
        elif state is not None:
            self.find_store(state)
        tombstones = _record_in_store(location, self._read_tombstones(state))
        return erasure.drop_deleted_events(tombstones, events), location

    def _check_store(
        self, store: "EventStore", state: ModelState | None, events: Events, force: bool
    ) -> None:
        if self._events is None and store.file != locations.get_default_store_path(self.path):
            locations.check_successor(store, self.path, state)
        try:
            locations.check_items(store, events)
        except locations.UnrelatedStoreError:
            if not force:
                raise
            locations.set_owner(store, self.path, events)

    def _check_log_size(self, state: ModelState, events: Events, force: bool) -> None:
        overlap = np.mean(state.events.item_ids.get_indices(events.item_ids.strings) != UNKNOWN)
        count, old_count = len(events), len(state.events)
        sizes = f"The log has {count:,} events, and the model in {self.path} has {old_count:,}."
        if overlap > 0.5 and count < MIN_EVENT_FRACTION * old_count and not force:
            raise RecnsError(f"{sizes} Add events with `recns update`, or replace it with --force.")
        if overlap <= 0.5 or count < old_count / 2:
            message = "%s They share %.0f%% of the log's items. `recns rollback` restores it."
            logger.warning(message, sizes, 100 * overlap)

    def _check_orphaned_versions(self, users: list[object]) -> None:
        for path in locations.find_orphans(self.path, ".previous"):
            state = _load_if_valid(path)
            if state and (erasure.find_users(state.events.user_ids, users) != UNKNOWN).any():
                raise RecnsError(
                    f"{path} also has these users, and its model was renamed or removed. Rename "
                    f"it to {get_previous_path(self.path).name}, or delete it, and try again."
                )

    def _read_tombstones(self, state: ModelState | None) -> Tombstones:
        """Merge the tombstone file's with those of `state`, or else of the previous version."""
        state = state or _load_if_valid(get_previous_path(self.path))
        recorded = model_files.read_tombstone_file(self.path)
        return merge_tombstones(state.tombstones, recorded) if state else recorded

    def _purge_previous(self, tombstones: Tombstones) -> None:
        if tombstones and (path := get_previous_path(self.path)).exists():
            try:
                purge_file(path, tombstones)
            except RecnsError as error:
                path.unlink()
                logger.warning("Removed %s, which may hold deleted users. %s", path, error)


def purge_file(path: PathLike, tombstones: Tombstones) -> None:
    def check_unchanged() -> None:  # `mv` and `cp` take no lock
        if get_file_signature(path) != signature:
            raise RecnsError(f"{path} was replaced while it was being changed. Try again.")

    if not _has_tombstones(path, tombstones):
        signature, state = get_file_signature(path), load_model(path)
        save_model(erasure.apply_tombstones(state, tombstones), path, check_unchanged)


def _is_readable(path: PathLike) -> bool:
    """Return whether the training parameters, which `_load_if_valid` skips, are intact."""
    with suppress(RecnsError):
        read_archive(path, "model", ARRAY_PREFIXES[1:])
        return True
    return False


def _has_tombstones(path: PathLike, tombstones: Tombstones) -> bool:
    """Return whether the file, if it exists, has all of `tombstones`. Its arrays are not read."""
    if not tombstones or get_file_signature(path) is None:
        return True
    with suppress(RecnsError):
        saved = read_archive(path, "model", ARRAY_PREFIXES).document.get("tombstones", {})
        return merge_tombstones(saved, tombstones) is saved
    return False


def _load_if_valid(path: PathLike) -> ModelState | None:
    with suppress(RecnsError):
        return load_model(path, trainable=False)
    return None


def _record_in_store(location: PathLike | None, tombstones: Tombstones) -> Tombstones:
    if location is None:
        return tombstones
    from recns.online.erasure import record_tombstones

    with open_event_store(location) as store:
        return record_tombstones(store, tombstones)


def _purge_store(location: PathLike | None) -> None:
    if location is not None:
        from recns.online.erasure import purge_users

        with open_event_store(location) as store:
            purge_users(store)


@contextmanager
def _warn_of_store_errors() -> Iterator[None]:
    try:
        yield
    except RecnsError as error:
        logger.warning("Deleted users stay in the store until a server runs. %s", error)


def _inherit_tombstones(state: ModelState, tombstones: Tombstones) -> ModelState:
    """Apply `tombstones`, but keep the users whose events all follow their deletion."""
    if (events := state.events).timestamps is not None and tombstones is not state.tombstones:
        first_timestamps = np.full(len(events.user_ids) + 1, np.inf)
        np.minimum.at(first_timestamps, events.users, events.timestamps)
        hashes = map(erasure.hash_user_id, events.user_ids.strings)
        satisfied = {
            user_hash: tombstones[user_hash]
            for user_hash, timestamp in zip(hashes, first_timestamps, strict=False)
            if tombstones.get(user_hash, np.inf) + erasure.CLOCK_MARGIN_SECONDS < timestamp < np.inf
        }
        state = replace(state, tombstones=state.tombstones | satisfied)
    return erasure.apply_tombstones(state, tombstones)
