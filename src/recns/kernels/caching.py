"""The disk cache of compiled kernels.

Numba invalidates a kernel only when its own file changes, although imported functions and
constants are compiled into it. Each module therefore gets a cache directory that is named after
a hash of its source, the sources that it imports and the recns version.
"""

import hashlib
import logging
import re
import shutil
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import config, njit

import recns

logger = logging.getLogger(__name__)

MIN_FREE_BYTES = 2**24
"""With less free disk space the cache is disabled, because Numba raises if a write fails."""
IMPORT_PATTERN = re.compile(r"^from (recns[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_config_lock = threading.Lock()
_cache_directories: dict[str, Path] = {}


def jit_with_cache(function: Callable[..., Any], **options: Any) -> Any:
    """Return `njit(function, **options)`, cached if a directory is writable."""
    with _config_lock:
        previous = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
        try:
            if function.__module__ not in _cache_directories:
                _cache_directories[function.__module__] = _prepare_cache_directory(function)
            # Numba reads both settings while it decorates a function, and not afterwards.
            config.CACHE_DIR = str(_cache_directories[function.__module__])
            config.CACHE_LOCATOR_CLASSES = "UserProvidedCacheLocator"
            return njit(function, cache=True, **options)
        except (OSError, RuntimeError):  # Numba raises RuntimeError if no directory is writable
            _warn_cache_disabled()
            return njit(function, **options)
        finally:
            config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = previous


def needs_compilation(kernel: Any) -> bool:
    """Return whether `kernel` has a cache directory that holds no compiled code for it."""
    directory = kernel.stats.cache_path
    return directory is not None and not any(Path(directory).glob(f"*.{kernel.__name__}-*.nbi"))


def _prepare_cache_directory(function: Callable[..., Any]) -> Path:
    """Return a subdirectory of Numba's default location, and remove stale and empty entries."""
    root = Path(njit(function, cache=True).stats.cache_path)
    if shutil.disk_usage(root).free < MIN_FREE_BYTES:
        raise OSError(f"{root} has less than {MIN_FREE_BYTES} bytes free.")
    sources = "".join([recns.__version__, *sorted(_collect_sources(function.__module__))])
    stem = Path(function.__code__.co_filename).stem
    directory = root / f"{stem}.{hashlib.sha256(sources.encode()).hexdigest()[:12]}.numba"
    for stale_directory in set(root.glob(f"{stem}.*.numba")) - {directory}:
        shutil.rmtree(stale_directory, ignore_errors=True)
    for path in directory.glob("*/*.nb[ic]"):
        if not path.stat().st_size:  # a power failure can leave an empty file
            path.unlink(missing_ok=True)
    return directory


@cache
def _collect_sources(module_name: str) -> frozenset[str]:
    """Return the source of a module and, if it defines kernels, of its recns imports."""
    source = Path(sys.modules[module_name].__file__ or "").read_text(encoding="utf-8")
    has_kernels = re.search(r"^@(\w*kernel|njit|intrinsic)\b", source, re.MULTILINE)
    imported_modules = {
        f"{parent}.{name}" if f"{parent}.{name}" in sys.modules else parent
        for parent, names in (IMPORT_PATTERN.findall(source) if has_kernels else ())
        for name in re.findall(r"\w+", names)
    }
    return frozenset([source]).union(*map(_collect_sources, imported_modules))


@cache
def _warn_cache_disabled() -> None:
    logger.warning(
        "Compiled kernels cannot be cached, so each start is slow: the cache directory is "
        "read-only or its disk is full. Set NUMBA_CACHE_DIR to a writable directory."
    )
