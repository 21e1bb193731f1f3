"""Input size limits, which docs/data.md lists, and memory checks."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from recns.errors import RecnsError

MAX_ID_BYTES = 1024
MAX_LINE_BYTES = 2_000_000
MAX_FILTER_VALUES = 1000
MAX_ROWS = 1_000_000_000
"""Each positive is two graph edges, and edge indices are int32."""
MAX_RESULT_ROWS = 100_000_000
"""Applies to a result that is held in memory."""

PROCESS_CGROUPS_FILE, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
CGROUP_MEMORY_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""For cgroups v2 and v1: the limit file, the usage file and the key prefix in memory.stat."""


class NotEnoughMemoryError(RecnsError):
    """A hyperparameter search skips the trial that raises this."""


def check_memory(required_bytes: int, job_name: str, remedy: str) -> None:
    """Raise NotEnoughMemoryError now, so that the operating system does not kill the job later."""
    available_bytes = min([psutil.virtual_memory().available, *_iterate_cgroup_available_bytes()])
    if required_bytes > available_bytes:
        raise NotEnoughMemoryError(
            f"{job_name} needs about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{available_bytes / 1e9:,.1f} GB is free. {remedy}"
        )


def _iterate_cgroup_available_bytes() -> Iterator[int]:
    """Yield limit - usage + page cache for each cgroup that limits this process."""
    for line in (
        PROCESS_CGROUPS_FILE.read_text().splitlines() if PROCESS_CGROUPS_FILE.exists() else ()
    ):
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_MEMORY_FILES:
            continue
        limit_file, usage_file, prefix = CGROUP_MEMORY_FILES[controller]
        relative = Path(path.lstrip("/"))
        for group in (
            CGROUP_ROOT / controller / directory for directory in (relative, *relative.parents)
        ):
            with suppress(OSError, ValueError):  # a container hides it, or its limit is "max"
                unused = int((group / limit_file).read_text())
                unused -= int((group / usage_file).read_text())
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                cached = (stats.get(f"{prefix}{state}_file", 0) for state in ("active", "inactive"))
                yield max(unused + sum(map(int, cached)), 0)


def release_memory() -> None:
    """Return freed heap memory, which glibc would retain, to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
