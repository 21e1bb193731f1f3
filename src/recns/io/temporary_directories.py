"""Hidden temporary directories. Each is locked by its writer, and is stale once unlocked."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

DIRECTORY_PREFIX = ".recns-scratch-"
LOCK_FILE = ".lock"
CURRENT_LINK = ".current"
"""The symlink in a temporary directory through which its sibling files may be read."""
LOCK_GRACE_SECONDS = 60


@contextmanager
def temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a private directory, which is removed on exit or, after a crash, by a later call."""
    remove_stale_directories(parent, LOCK_GRACE_SECONDS)
    directory = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX, dir=parent))
    try:
        with FileLock(directory / LOCK_FILE):
            try:
                yield directory
            finally:
                _materialize_links(directory)
    finally:
        _remove_directory(directory)


def remove_stale_directories(parent: Path, min_age_seconds: float = 0) -> None:
    """Remove the directories of killed writers, whose locks the operating system has released.

    An empty directory may be about to be locked, so it is kept for `min_age_seconds`.
    """
    for directory in parent.glob(f"{DIRECTORY_PREFIX}*"):
        with suppress(OSError):  # it is locked, owned by another user, or already removed
            has_content = any(entry.name != LOCK_FILE for entry in directory.iterdir())
            if has_content or time.time() - directory.stat().st_mtime >= min_age_seconds:
                with FileLock(directory / LOCK_FILE, blocking=False):
                    _materialize_links(directory)
                _remove_directory(directory)


def get_link_target(directory: Path, name: str) -> Path:
    """Return the target of the symlink `name` that is a sibling of `directory`."""
    return Path(directory.name, CURRENT_LINK, name)


def _materialize_links(directory: Path) -> None:
    """Replace each symlink into `directory` by its target file, or remove it if it is dangling."""
    if not (directory / CURRENT_LINK).exists():
        return
    for link in filter(Path.is_symlink, list(directory.parent.iterdir())):
        if link.readlink() == get_link_target(directory, link.name):
            if link.exists():
                link.resolve().replace(link)
            else:
                link.unlink()
    sync_to_disk(directory.parent)
    (directory / CURRENT_LINK).unlink()


def _remove_directory(directory: Path) -> None:
    if not (directory / CURRENT_LINK).exists():  # otherwise symlinks still point into it
        shutil.rmtree(directory, ignore_errors=True)


def sync_to_disk(path: Path) -> None:
    """Call fsync on a file or a directory."""
    if path.is_dir():
        with suppress(OSError):  # Windows and some network file systems cannot sync a directory
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    else:
        with path.open("rb+") as file:
            os.fsync(file.fileno())
