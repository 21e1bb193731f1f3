import importlib
import shutil
import sys
import tempfile
from types import SimpleNamespace

import numba
import pytest

import recns
from recns.kernels import caching

SOURCES = {
    "outer": "from recns.kernels import kernel\nfrom recns.inner import (\n    inner,\n)\n"
    "@kernel\ndef outer():\n    return inner()\n",
    "inner": "from numba import njit\nfrom recns.constant import VALUE\n"
    "@njit(inline='always')\ndef inner():\n    return VALUE\n",
    "unrelated": "from recns.kernels import kernel\n@kernel\ndef unrelated():\n    return 0\n",
}


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Import a kernel as a new process would. `outer` inlines a constant from a third module."""
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setattr(recns, "__path__", [*recns.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def unload_modules():
        for name in (*SOURCES, "constant"):
            sys.modules.pop(f"recns.{name}", None)
            caching._cache_directories.pop(f"recns.{name}", None)
        caching._collect_sources.cache_clear()
        caching._warn_cache_disabled.cache_clear()

    def import_module(value, name="outer"):
        unload_modules()
        (tmp_path / "constant.py").write_text(f"VALUE = {value}")
        return getattr(importlib.import_module(f"recns.{name}"), name)

    yield import_module
    unload_modules()


def test_changed_import_invalidates_only_dependent_kernels(import_kernel, tmp_path):
    import_kernel(0, "unrelated")()
    for value, hit_count in ((1, 0), (1, 1), (2, 0), (2, 1)):
        kernel = import_kernel(value)
        assert caching.needs_compilation(kernel) == (hit_count == 0)
        assert (kernel(), len(kernel.stats.cache_hits)) == (value, hit_count)
    assert not caching.needs_compilation(import_kernel(2, "unrelated"))
    assert len(list(tmp_path.rglob("outer.*.nbi"))) == 1


def test_upgrade_invalidates_the_cache(import_kernel, monkeypatch):
    import_kernel(1)()
    monkeypatch.setattr(recns, "__version__", "99")
    assert caching.needs_compilation(import_kernel(1))


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_empty_cache_file_is_recompiled(import_kernel, tmp_path, pattern):
    import_kernel(1)()
    next(tmp_path.rglob(pattern)).write_bytes(b"")
    assert import_kernel(1)() == 1


def test_numba_cache_dir_is_used_and_restored(import_kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", directory := str(tmp_path / "custom"))
    assert import_kernel(1).stats.cache_path.startswith(directory)
    assert (directory, "") == (numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES)


def raise_permission_error(**_):
    raise PermissionError


@pytest.mark.parametrize(
    "patch",
    [
        (tempfile, "TemporaryFile", raise_permission_error),
        (shutil, "disk_usage", lambda _: SimpleNamespace(free=0)),
    ],
    ids=["read-only", "disk full"],
)
def test_unwritable_cache_is_disabled_with_one_warning(import_kernel, monkeypatch, caplog, patch):
    monkeypatch.setattr(*patch)
    kernel = import_kernel(3)
    assert (kernel(), kernel.stats.cache_path) == (3, None)
    assert not caching.needs_compilation(kernel)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
