import subprocess
import sys

import psutil

from recns.training import precompile


def test_a_second_process_compiles_only_while_the_cache_is_empty(monkeypatch):
    monkeypatch.setattr(precompile, "needs_compilation", lambda _: True)
    monkeypatch.setattr(precompile, "get_thread_count", lambda: 2)

    def get_new_children():
        return [child for child in psutil.Process().children() if child not in others]

    others = psutil.Process().children()
    with precompile.precompile_in_background():
        assert len(get_new_children()) == 1
    assert not get_new_children()
    monkeypatch.setattr(precompile, "needs_compilation", lambda _: False)
    with precompile.precompile_in_background():
        assert not get_new_children()


def test_precompilation_covers_the_serving_kernels():
    code = """
import gc, sys, numba
from recns.training.precompile import compile_kernels
compile_kernels()
gc.collect()
kernels = [k for k in gc.get_objects() if isinstance(k, numba.core.dispatcher.Dispatcher)]
packages = "recns.retrieval", "recns.ranking", "recns.data.histories", "recns.kernels.adjacency"
kernels = [k for k in kernels if k.__module__.startswith(packages) and k.stats.cache_path]
assert len(kernels) > 8 and all(k.signatures for k in kernels) and "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
