"""Loopback servers for tests: recns, as a subprocess or in this process, and PostgreSQL."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pandas as pd
import psycopg
import pytest
from fastapi.testclient import TestClient
from helpers import QUICK, command

import recns
from recns.cli.flags import LoadFlags
from recns.model import serialization
from recns.online.event_store import EventStore
from recns.server.app import create_app
from recns.server.metrics import SharedMetrics
from recns.server.middleware import AccessPolicy
from recns.server.reloader import ModelReloader
from recns.server.store_client import EventStoreClient

LOOPBACK_POLICY = AccessPolicy(None, ["localhost"], [])
START_TIME = 1_600_000_000
USER_IDS = [f"user-{index}" for index in range(7)]
QUICK_FLAGS = "--valid", "none", "--epochs", 1, "--set", "second_stage=false", "--set", "steps=1"


def make_events(start, stop, start_time=START_TIME):
    """Return one event per hour, of 7 users with 3 items each."""
    return [
        {"user_id": USER_IDS[n % 7], "item_id": f"i{n % 21}", "timestamp": start_time + 3600 * n}
        for n in range(start, stop)
    ]


def write_csv(path, rows):
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


@cache
def _fit_default_model():
    return recns.fit(pd.DataFrame(make_events(0, 50)), **QUICK)


def save_small_model(path, events=None, **read_options):
    """`events` defaults to make_events(0, 50)."""
    if events is None:
        _fit_default_model().save(path)
    else:
        recns.fit(recns.read(pd.DataFrame(events), **read_options), **QUICK).save(path)
    return path


@contextmanager
def serve_in_subprocess(model_path, *flags, **environment):
    """Yield a client whose `process` attribute is the server."""
    with subprocess.Popen(
        command("serve", model_path, "--port", 0, *flags),
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        start_new_session=True,
    ) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with connect_client(url) as client:
                client.process = process
                yield client
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def connect_client(url):
    """`verify=False` skips loading CA certificates, which plain HTTP does not use."""
    return httpx.Client(base_url=url, trust_env=False, timeout=30, verify=False)


@contextmanager
def serve_in_process(model_path, access_policy=LOOPBACK_POLICY, store_url=None, items=None):
    """Yield a client. Its `reloader` attribute runs only when the test calls it."""
    with closing(EventStore(store_url or f"{model_path}.events")) as store:
        load_model = LoadFlags(items=items).load_served_state
        reloader = ModelReloader(model_path, load_model, store, SharedMetrics(1))
        app = create_app(EventStoreClient(reloader), access_policy)
        with TestClient(app, "http://localhost") as client:
            client.reloader, client.model_path = reloader, model_path
            yield client


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def get_recommendations(client, user_id, **fields):
    return client.post("/recommend", json={"user_id": user_id, **fields}).raise_for_status().json()


def get_recommended_ids(client, user_id, **fields):
    return [row["item_id"] for row in get_recommendations(client, user_id, **fields)]


def post_events(client, *events, **options):
    return client.post("/events", json=events, **options).raise_for_status().json()


def count_served_events(client):
    """Reload, and count the events of USER_IDS. The popularity counts must have the same total."""
    client.reloader.reload()
    event_count = sum(len(client.get(f"/users/{user_id}").json()) for user_id in USER_IDS)
    state = client.reloader.loaded_model.updater.state
    assert round(state.pipeline.popularity.counts.sum()) == event_count
    return event_count


def count_trained_events(model_path):
    return len(serialization.load_model(model_path).events)


def read_in_subprocess(path):
    """Closing a file in this process would release SQLite's locks on it."""
    return subprocess.run(["cat", path], capture_output=True, check=True).stdout


def create_database(server_url, name, *statements):
    """Create a PostgreSQL database, run `statements`, and return its URL."""
    with psycopg.connect(server_url, autocommit=True) as connection:
        for statement in (f"CREATE DATABASE {name}", *statements):
            connection.execute(statement)
    return f"{server_url.rpartition('/')[0]}/{name}"


@contextmanager
def run_postgresql():
    """Yield a new server's `url`, and its `stop` and `start` functions."""
    debian_paths = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb_path = shutil.which("initdb") or max(debian_paths, default=None)
    if initdb_path is None:
        pytest.skip("requires PostgreSQL's initdb")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            argv = [Path(initdb_path).resolve().with_name(name), "-D", "data", *arguments]
            subprocess.run(argv, check=True, user=user, cwd=directory, stdout=subprocess.DEVNULL)

        options = f"-p {port} -h 127.0.0.1 -k {directory} -F"
        start = partial(run_program, "pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        stop = partial(run_program, "pg_ctl", "stop", "--mode", "fast")
        if user:
            shutil.chown(directory, user)
        run_program("initdb", "--no-sync", "--auth", "trust", "--username", "shop", "-E", "UTF8")
        start()
        try:
            url = f"postgresql://shop:secret@127.0.0.1:{port}/postgres"
            yield SimpleNamespace(url=url, start=start, stop=stop)
        finally:
            stop()
