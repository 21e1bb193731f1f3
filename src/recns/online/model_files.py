"""The files beside a model: the writer lock, the previous version and the tombstones."""

import json
import os
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from recns.errors import RecnsError
from recns.io.atomic import link_or_copy, replace_atomically, translate_write_errors
from recns.io.paths import PathLike, check_output, resolve_path
from recns.io.temporary_directories import sync_to_disk, temporary_directory
from recns.model.erasure import Tombstones


def lock_model(model_path: PathLike, timeout_seconds: float = 0) -> AbstractContextManager[object]:
    """Acquire the writer lock, for a `with` block. It ends with its process, and does not nest."""
    check_output(model_path)
    path = resolve_path(model_path)
    lock_path = path.with_name(f".{path.name}.lock")
    with translate_write_errors(model_path):
        try:
            lock = FileLock(lock_path).acquire(timeout_seconds)
        except Timeout:
            raise RecnsError(
                f"Another process is changing {model_path}. Try again when it has ended."
            ) from None
    copy_owner(path, lock_path)
    return lock


def copy_owner(model_path: PathLike, *paths: Path) -> None:
    """Give `paths` the model's owner, so that its service can use the files that root creates."""
    for path in paths:
        with suppress(OSError, AttributeError):  # no such file, no permission, or Windows
            status = resolve_path(model_path).stat()
            os.chown(path, status.st_uid, status.st_gid, follow_symlinks=False)


def get_previous_path(model_path: PathLike) -> Path:
    return Path(f"{resolve_path(model_path)}.previous")


def keep_previous(model_path: PathLike, source_path: Path | None = None) -> None:
    """Copy the model, if it exists. A `cp` over the model would also overwrite a hard link."""
    path, previous_path = source_path or resolve_path(model_path), get_previous_path(model_path)
    if path.is_file():
        with replace_atomically(previous_path, private=True) as temporary_path:
            shutil.copyfile(path, temporary_path)
        with translate_write_errors(previous_path):
            shutil.copymode(path, previous_path)
        copy_owner(model_path, previous_path)


def read_tombstone_file(model_path: PathLike) -> Tombstones:
    """This copy of the tombstones outlasts a model that is damaged, moved or restored."""
    path = _get_tombstone_path(model_path)
    try:
        return {key: float(value) for key, value in json.loads(path.read_bytes()).items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise RecnsError(f"Cannot read the deleted users in {path}: {error}. Restore it.") from None


def write_tombstone_file(model_path: PathLike, tombstones: Tombstones) -> None:
    if tombstones != read_tombstone_file(model_path):
        with replace_atomically(path := _get_tombstone_path(model_path), private=True) as new_path:
            new_path.write_text(json.dumps(tombstones))
        with suppress(FileNotFoundError):
            shutil.copymode(resolve_path(model_path), path)
        copy_owner(model_path, path)


def roll_back(model_path: PathLike) -> None:
    """Take the lock, and swap the model and its previous version."""
    path, previous_path = resolve_path(model_path), get_previous_path(model_path)
    if not previous_path.is_file():
        raise RecnsError(
            f"There is no earlier version of {model_path} to restore. "
            f"One is kept as {previous_path.name} whenever train or update replaces the model."
        )
    with (
        lock_model(model_path),
        translate_write_errors(model_path),
        temporary_directory(path.parent) as directory,
    ):
        newer_path = directory / "newer"
        if path.exists():
            link_or_copy(path, newer_path)
            shutil.copymode(path, previous_path)
            copy_owner(path, previous_path, newer_path)
        previous_path.replace(path)
        if newer_path.exists():
            newer_path.replace(previous_path)
        sync_to_disk(path.parent)


def get_file_signature(path: PathLike) -> tuple[int, int, int] | None:
    """Return a value that changes whenever the file does."""
    with suppress(OSError):
        status = resolve_path(path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _get_tombstone_path(model_path: PathLike) -> Path:
    return Path(f"{resolve_path(model_path)}.tombstones")
