"""Checkpoints. Training is a fixed sequence of runs, so a resume replays it from saved runs."""

import hashlib
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from recns.data.events import Events
from recns.errors import RecnsError
from recns.io import PathLike, create_directory
from recns.io.archive import Arrays, read_archive, write_archive
from recns.io.temporary_directories import remove_stale_directories

logger = logging.getLogger(__name__)

MAX_TIME_FRACTION = 0.05
"""The maximum fraction of the training time that is spent writing checkpoints."""
CHECKPOINT_SUFFIX = ".recns-run"


def compute_fingerprint(*values: object) -> str:
    """Hash the rows of each Events, the data of each array, and the repr of any other value."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, Events):
            names = value.user_ids, value.item_ids, value.event_type_names
            digest.update(repr([ids.strings.tolist() for ids in names]).encode())
            columns = value.users, value.items, value.outcomes, value.timestamps
            digest.update(compute_fingerprint(*columns, value.event_types, value.ratings).encode())
            digest.update(bytes(value.is_ordered))
        elif isinstance(value, np.ndarray):
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(repr(value).encode())
    return digest.hexdigest()[:16]


class Checkpoints:
    """A directory with a file for each run of a job. File names hold the job's fingerprint."""

    def __init__(self, directory: PathLike, job: str, must_match: bool) -> None:
        self.directory, self.job, self.next_save_time = Path(directory), job, 0.0
        paths = self.directory.glob(f"[!.]*{CHECKPOINT_SUFFIX}")
        saved_jobs = {path.name.split("-")[0] for path in paths}
        if job in saved_jobs:
            logger.info("Resuming from %s.", directory)
        elif saved_jobs and must_match:
            raise RecnsError(
                f"The checkpoints in {directory} are of other data or settings. Repeat the first "
                "command exactly, or leave out --resume to start again."
            )
        elif self.directory.is_file():
            raise RecnsError(f"The checkpoint directory {directory} is a file. Move or rename it.")

    def load(self, run: str) -> tuple[dict[str, Any], Arrays] | None:
        """Return None for a missing or corrupt file. Retraining gives the same result."""
        if (path := self._get_path(run)).exists():
            with suppress(RecnsError):
                return read_archive(path, "checkpoint")[:2]
            logger.warning("The checkpoint %s is damaged or unreadable. Its run restarts.", path)
        return None

    def is_due(self) -> bool:
        return time.monotonic() >= self.next_save_time

    def save(self, run: str, document: dict[str, Any], arrays: Arrays, start_time: float) -> None:
        """`start_time` is the monotonic time before `arrays` was gathered, which counts as cost."""
        create_directory(self.directory)
        write_archive(self._get_path(run), "checkpoint", document, arrays)
        self.next_save_time = start_time + (time.monotonic() - start_time) / MAX_TIME_FRACTION

    def _get_path(self, run: str) -> Path:
        return self.directory / f"{self.job}-{run}{CHECKPOINT_SUFFIX}"


def clear_checkpoints(directory: PathLike) -> None:
    """Remove the checkpoint files, and the directory if it is then empty."""
    for file in Path(directory).glob(f"*{CHECKPOINT_SUFFIX}"):
        file.unlink()
    remove_stale_directories(Path(directory))
    with suppress(OSError):
        Path(directory).rmdir()
