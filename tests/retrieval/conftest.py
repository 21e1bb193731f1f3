import pytest

from recns.kernels import parallel


@pytest.fixture(autouse=True)
def check_index_buffer_is_reset():
    yield
    assert (parallel.get_index_buffer(1) == -1).all()


@pytest.fixture
def small_candidate_depth(monkeypatch):
    """Make a depth factor of 1 retrieve 5 candidates."""
    monkeypatch.setattr("recns.retrieval.query.MIN_DEPTH", 5)
