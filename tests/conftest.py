import json
import os
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

import recns
from recns.cli import main

ENVIRONMENT = dict(os.environ)
# Tests compare runs bit for bit, which only the CPU guarantees.
if "RECNS_TEST_DEVICE" not in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: starts training processes, or repeats a large fit")


@pytest.fixture
def few_ranker_steps(monkeypatch):
    """Shorten the ranker's optimization, which dominates a small fit. Not for accuracy tests."""
    monkeypatch.setattr("recns.ranking.optimization.MIN_STEPS", 1)
    monkeypatch.setattr("recns.ranking.optimization.EPOCHS", 1)


@pytest.fixture(scope="session")
def shop():
    """A small simulated log with impressions and times, as (train, test)."""
    return recns.simulate_shop(shoppers=400, visits=8).split()


@pytest.fixture(scope="session")
def model(shop):
    return recns.fit(shop[0], search=[], l2=0.003)


@pytest.fixture(scope="session")
def timed_split():
    """A simulated log with a shared clock, trends and repeats, as (train, test)."""
    return recns.simulate_shop(shoppers=500, days=70).split(0.12, "time")


@pytest.fixture(scope="session")
def timed_model(timed_split):
    return recns.fit(timed_split[0], items=recns.simulate_products(), search=[], l2=0.01, epochs=6)


@pytest.fixture(scope="session")
def files(tmp_path_factory, shop, model):
    directory = tmp_path_factory.mktemp("shop")
    paths = SimpleNamespace(
        train=directory / "train.csv", test=directory / "test.csv", model=directory / "shop.recns"
    )
    shop[0].to_frame().to_csv(paths.train, index=False)
    shop[1].to_frame().to_csv(paths.test, index=False)
    model.save(paths.model)
    return paths


@pytest.fixture
def cli(capfd):
    """Run the command in this process, and check its exit status."""

    def run_command(*arguments, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert (exit_.value.code or 0) == status, err
        document = json.loads(out) if "--json" in arguments and not status else None
        return SimpleNamespace(out=out, err=err, json=document)

    return run_command


@pytest.fixture
def page():
    """A page in a real browser."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()
