import numba

from recns.kernels.threads import get_thread_count, limit_threads


def test_thread_count_is_the_limit_or_numbas_default(monkeypatch):
    default_count = numba.config.NUMBA_NUM_THREADS
    with limit_threads(1), monkeypatch.context() as patch:
        patch.setattr(numba.config, "NUMBA_NUM_THREADS", default_count + 1)
        assert get_thread_count() == 1
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", default_count + 1)
    monkeypatch.setattr(numba, "get_num_threads", None)
    assert get_thread_count() == default_count + 1
