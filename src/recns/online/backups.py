"""Consistent copies of a model, its previous version and its event store."""

import logging
import shutil
from contextlib import closing
from pathlib import Path

from recns.errors import RecnsError
from recns.io.atomic import replace_directory_atomically
from recns.io.paths import PathLike, resolve_path
from recns.model.erasure import merge_tombstones
from recns.model.serialization import load_model
from recns.online import model_files
from recns.online.erasure import purge_users, read_tombstones, record_tombstones
from recns.online.event_store import EventStore
from recns.online.locations import get_default_store_path, get_store_location, open_event_store
from recns.online.model_files import copy_owner, get_file_signature, get_previous_path
from recns.online.repository import ModelRepository, purge_file

logger = logging.getLogger(__name__)

SUFFIXES = "", ".previous", ".events", ".events-wal", ".events-shm"


def create_backup(model_path: PathLike, directory: PathLike, events: PathLike | None) -> list[Path]:
    """Return the files written. The store is copied last, so it has all that the models learned."""
    path, directory = resolve_path(model_path), resolve_path(directory)
    if directory == path.parent:
        raise RecnsError(f"{directory} is the model's own directory. Choose another for --out.")
    state = load_model(model_path, trainable=False)
    location = ModelRepository(model_path, events).find_store(state)
    is_new_directory = not directory.exists()
    with replace_directory_atomically(directory) as staging:
        copy_path = staging / path.name
        _copy_versions(path, copy_path)
        tombstones = load_model(copy_path).tombstones  # also verifies the checksums
        tombstones = merge_tombstones(tombstones, model_files.read_tombstone_file(path))
        if location is not None:
            with (
                open_event_store(location) as store,
                closing(EventStore(get_default_store_path(copy_path))) as store_copy,
            ):
                store.copy_to(store_copy)
                record_tombstones(store_copy, tombstones)
                purge_users(store_copy)
                tombstones = read_tombstones(store_copy)
        for version_path in (copy_path, get_previous_path(copy_path)):
            purge_file(version_path, tombstones)
        written = sorted(directory / file.name for file in staging.iterdir())
    for stale_path in {directory / (path.name + suffix) for suffix in SUFFIXES} - {*written}:
        stale_path.unlink(missing_ok=True)
    copy_owner(path, *written, *[directory] * is_new_directory)
    return written


def restore_backup(backup_path: PathLike, model_path: PathLike, events: PathLike | None) -> None:
    """Publish the backup's model, and fill the store if it is missing or empty.

    A store that still exists has later events too, so it is kept.
    """
    state, repository = load_model(backup_path), ModelRepository(model_path, events)
    source_path, location = (
        get_default_store_path(backup_path),
        get_store_location(model_path, events),
    )
    is_new_model = get_file_signature(model_path) is None
    with repository.lock():
        if location is not None and source_path.exists():
            with open_event_store(source_path) as source, closing(EventStore(location)) as store:
                store_id, head = store.get_head()
                if not head:
                    source.copy_to(store)
                    if store.file:
                        copy_owner(backup_path, store.file)
                elif store_id == source.get_head()[0]:
                    logger.info("Kept the event store %s, which the backup was made from.", store)
                else:
                    raise RecnsError(
                        f"The event store {store} has records, and is not the one in the backup. "
                        "Move it away, or pass --events with an empty one."
                    )
        if is_new_model:
            model_files.keep_previous(model_path, get_previous_path(backup_path))
        repository.publish(state)
        if is_new_model:
            path = resolve_path(model_path)
            names = (f"{path.name}{suffix}" for suffix in ("", ".previous", ".tombstones"))
            copy_owner(backup_path, *map(path.with_name, [*names, f".{path.name}.lock"]))


def _copy_versions(path: Path, copy_path: Path) -> None:
    """Repeat until neither file changed meanwhile. The writer lock can be held for hours."""
    pairs = {path: copy_path, get_previous_path(path): get_previous_path(copy_path)}
    signatures = None
    while signatures != (signatures := [get_file_signature(source) for source in pairs]):
        for source, destination in pairs.items():
            destination.unlink(missing_ok=True)
            if source.exists():
                shutil.copyfile(source, destination)
