import pytest
from servers import run_postgresql, save_small_model, serve_in_process


@pytest.fixture(scope="session")
def postgresql_url():
    with run_postgresql() as server:
        yield server.url


@pytest.fixture
def client(tmp_path):
    """An in-process server of a model that was trained on make_events(0, 50)."""
    with serve_in_process(save_small_model(tmp_path / "m")) as client:
        yield client


@pytest.fixture
def shop_client(timed_model, tmp_path):
    """An in-process server of a two-stage model with timestamps and item attributes."""
    timed_model.save(tmp_path / "m")
    with serve_in_process(tmp_path / "m") as client:
        yield client
