"""Atomic replacement of one or several files: a reader never sees a partial write."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from recns.errors import RecnsError
from recns.io.paths import PathLike, check_output, create_directory, resolve_path
from recns.io.temporary_directories import (
    CURRENT_LINK,
    DIRECTORY_PREFIX,
    get_link_target,
    sync_to_disk,
    temporary_directory,
)

PRIVATE_MODE = 0o600


@contextmanager
def replace_atomically(path: PathLike, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once it is written and synced to disk.

    An existing file keeps its mode, owner and group. A new file gets mode 0600 if `private`.
    """
    check_output(path)
    target = resolve_path(path)
    with translate_write_errors(path), temporary_directory(target.parent) as staging:
        new = staging / f"new{target.suffix}"
        new.touch()
        default_mode = new.stat().st_mode
        yield new
        _finalize_file(new, target, PRIVATE_MODE if private else default_mode)
        new.replace(target)
        sync_to_disk(target.parent)


@contextmanager
def replace_directory_atomically(path: PathLike) -> Iterator[Path]:
    """Yield an empty directory, whose files then replace those of the same name in `path` at once.

    Other files in `path` are kept. New files get mode 0600.
    """
    directory = resolve_path(create_directory(path))
    with translate_write_errors(path), temporary_directory(directory) as staging:
        new = staging / "new"
        new.mkdir()
        yield new
        names = sorted(file.name for file in new.iterdir())
        for name in names:
            check_output(directory / name)
            _finalize_file(new / name, directory / name, PRIVATE_MODE)
        sync_to_disk(new)
        _swap_files(staging, names)


def _swap_files(staging: Path, names: list[str]) -> None:
    """Replace several files with one rename, by reading them through a symlink for a moment.

    Each name becomes a symlink to `CURRENT_LINK/name`, and CURRENT_LINK is then switched from the
    old files to the new. Cleanup of `staging` turns the symlinks back into regular files.
    """
    directory, old, new = staging.parent, staging / "old", staging / "new"
    old.mkdir()
    try:
        (staging / CURRENT_LINK).symlink_to(old.name, target_is_directory=True)
    except OSError:  # a file system without symlinks, such as FAT: replace one by one
        for name in names:
            (new / name).replace(directory / name)
        return sync_to_disk(directory)
    if len(list(directory.glob(f"{DIRECTORY_PREFIX}*/{CURRENT_LINK}"))) > 1:
        raise RecnsError(f"Another process is writing to {directory}. Try again when it has ended.")

    def replace_symlink(link: Path, target: Path) -> None:
        (staging / "link").symlink_to(target)
        (staging / "link").replace(link)

    for name in names:
        if (directory / name).exists():
            link_or_copy(directory / name, old / name)
    sync_to_disk(old)
    sync_to_disk(staging)
    for name in names:
        replace_symlink(directory / name, get_link_target(staging, name))
    sync_to_disk(directory)
    replace_symlink(staging / CURRENT_LINK, Path(new.name))
    return sync_to_disk(staging)


def link_or_copy(source: Path, destination: Path) -> None:
    """Create a hard link, or a copy if the file system has no hard links."""
    try:
        destination.hardlink_to(source.resolve())
    except OSError:
        shutil.copy2(source, destination)


def _finalize_file(new: Path, target: Path, default_mode: int) -> None:
    sync_to_disk(new)
    with suppress(OSError, AttributeError):  # no target, no permission, or Windows
        os.chown(new, target.stat().st_uid, target.stat().st_gid)
    new.chmod(target.stat().st_mode if target.exists() else default_mode)


@contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        message = f"Could not write {path}: {cause}. Any earlier file is untouched."
        raise RecnsError(message) from None
