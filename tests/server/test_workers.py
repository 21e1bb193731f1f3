"""Server subprocesses on loopback."""

import os
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import httpx
import psutil
import pytest
from helpers import QUICK, log_of
from prometheus_client.parser import text_string_to_metric_families
from servers import (
    connect_client,
    get_recommended_ids,
    post_events,
    run_postgresql,
    serve_in_process,
    serve_in_subprocess,
    wait_until,
)

import recns
from recns.online.event_store import EventStore


@pytest.fixture(scope="module")
def client(files, tmp_path_factory):
    model_path = shutil.copy(files.model, tmp_path_factory.mktemp("workers"))
    with serve_in_subprocess(model_path, "--workers", 2) as client:
        wait_until(lambda: len(get_workers(client)) == 2)
        yield client


@pytest.fixture(scope="module")
def model_by_item():
    """Two models, keyed by the item that each recommends to user 1."""
    return {item: recns.fit(log_of((1, 10), (2, item)), **QUICK) for item in (20, 30)}


def get_workers(client):
    return psutil.Process(client.process.pid).children()


def get_metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return next(sample.value for sample in samples if sample[:2] == (name, labels))


def test_every_worker_sees_an_event_at_once_and_shares_metrics(client, model):
    workers, item_ids = get_workers(client), list(model.item_ids[:6])
    for index, item_id in enumerate(item_ids):
        workers[index % 2].suspend()  # so that the other worker accepts the connection
        try:
            with connect_client(client.base_url) as connection:
                history = connection.get("/users/new-user").json()
                post_events(connection, {"user_id": "new-user", "item_id": item_id})
        finally:
            workers[index % 2].resume()
        assert not index or [row["item_id"] for row in history] == item_ids[:index][::-1]
    wait_until(lambda: get_metric(client, "recns_request_seconds_count", route="events") == 6)
    assert get_metric(client, "recns_requests_total", route="events", status="2xx") == 6
    assert get_metric(client, "recns_requests_total", route="users", status="4xx") == 1
    assert get_metric(client, "recns_request_seconds_sum", route="events") > 0
    assert get_metric(client, "recns_events_total") == 6
    assert get_metric(client, "recns_unlearned_rows") == 6
    assert get_metric(client, "recns_store_down") == get_metric(client, "recns_reload_failed") == 0
    assert not any("torch" in mapping.path for mapping in workers[0].memory_maps())


def test_oversized_headers_are_rejected_before_they_end(client):
    for _ in range(3):  # the limit is per request, and a body does not count
        body, headers = {"history": ["a" * 1000] * 300}, {"x-padding": "a" * 100_000}
        assert client.post("/recommend", json=body, headers=headers).status_code == 200
    for start, filler in [
        (b"GET /health HTTP/1.1\r\nx-padding: ", b"a"),
        (b"GET /health HTTP/1.1\r\n", b"x: a\r\n"),
        (b"GET /health?", b"a"),
    ]:
        with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
            connection.sendall((start + filler * 131_072)[:131_072])
            response = connection.makefile("rb").read()
        assert response.startswith(b"HTTP/1.1 431")
        assert b"131,072 bytes" in response


def test_a_killed_worker_is_replaced(client):
    killed_worker = get_workers(client)[0]
    killed_worker.kill()
    wait_until(lambda: len({child.pid for child in get_workers(client)} - {killed_worker.pid}) == 2)
    with connect_client(client.base_url) as connection:
        assert connection.get("/health").json()["store"] == "ok"


def test_swaps_fail_no_request_and_a_kill_loses_no_event(tmp_path, model_by_item):
    model_by_item[20].save(path := tmp_path / "m")
    deadline, is_killed, user_numbers = time.monotonic() + 60, False, count()

    def generate_load():
        top_items, acknowledged_users = set(), []
        with connect_client(client.base_url) as connection:
            while time.monotonic() < deadline:
                user_id = f"new-{next(user_numbers)}"
                try:
                    top_items.add(get_recommended_ids(connection, 1, k=1)[0])
                    post_events(connection, {"user_id": user_id, "item_id": 10})
                except httpx.TransportError:
                    assert is_killed
                    return top_items, acknowledged_users
                acknowledged_users.append(user_id)
                time.sleep(0.02)
        pytest.fail("The server was not killed before the deadline.")

    with ThreadPoolExecutor(3) as pool, serve_in_subprocess(path, "--workers", 2) as client:
        assert get_recommended_ids(client, "1") == [20]
        initial_version = client.get("/health").json()["version"]
        futures = [pool.submit(generate_load) for _ in range(3)]
        path.write_bytes(path.read_bytes()[:999])  # in place, like `cp`
        wait_until(lambda: client.get("/health").json()["reload_error"])
        assert get_recommended_ids(client, 1) == [20]
        for item in (30, 20, 30):
            with connect_client(client.base_url) as idle_connection:
                idle_connection.get("/health")
                model_by_item[item].save(path)
                wait_until(lambda item=item: get_recommended_ids(client, 1) == [item])
                assert get_recommended_ids(idle_connection, 1) == [item]
        health = client.get("/health").json()
        assert health["reload_error"] is None
        assert health["version"] != initial_version
        is_killed = True
        os.killpg(client.process.pid, signal.SIGKILL)
    top_items, acknowledged = zip(*(future.result() for future in futures), strict=True)
    assert set.union(*top_items) == {20, 30}
    with serve_in_process(path) as client:
        for user_ids in acknowledged:
            assert all(client.get(f"/users/{user_id}").is_success for user_id in user_ids[-30:])
        assert client.get("/health").json()["unlearned"] >= sum(map(len, acknowledged))


def test_two_servers_share_postgresql_and_survive_its_outage(tmp_path, model_by_item, cli):
    local_path, remote_path = tmp_path / "local", tmp_path / "remote"
    for path in (local_path, remote_path):
        model_by_item[20].save(path)
    with (
        run_postgresql() as database,
        serve_in_subprocess(remote_path, "--events", database.url, RECNS_API_KEY="key") as client,
    ):
        assert client.post("/events", json=[]).status_code == 401
        client.headers["authorization"] = "Bearer key"
        with serve_in_process(local_path, store_url=database.url) as local_client:
            batch = {"user_id": 3, "item_id": 10}, {"user_id": "nul\0é", "item_id": 20}
            assert not post_events(local_client, *batch)["repeated"]
            assert post_events(client, *batch)["repeated"]
        assert get_recommended_ids(client, 3) == [20]

        database.stop()
        assert client.post("/events", json=[{"user_id": 4, "item_id": 20}]).status_code == 503
        assert get_recommended_ids(client, 3) == [20]
        assert client.get("/health").json()["store"] == "down"
        assert "secret" not in cli("update", local_path, "--events", database.url, status=2).err
        database.start()
        wait_until(lambda: client.get("/health").json()["store"] == "ok")
        post_events(client, {"user_id": 4, "item_id": 20})

        cli("update", local_path, "--events", database.url)
        assert len(recns.load(local_path).state.events) == 2 + 3
        cli("forget", local_path, "--user", 2, 3, "--events", database.url)
        assert client.get("/users/3").status_code == 404
        wait_until(lambda: list(recns.load(remote_path).user_ids) == [1])
        assert client.delete("/users/4").json() == {"erased": True}
        with closing(EventStore(database.url)) as store:
            records = store.read_records(0, 99, "events")
            assert [row[0] for record in records for row in record.rows] == ["nul\0é"]
        assert not Path(f"{remote_path}.events").exists()

        with socket.create_connection(("127.0.0.1", client.base_url.port)) as stalled_connection:
            stalled_connection.sendall(
                b"POST /recommend HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer key\r\n"
                b"expect: 100-continue\r\ncontent-length: 9\r\n\r\n"
            )
            assert b"100" in stalled_connection.recv(99)
            client.process.terminate()
            assert client.process.wait(60) == 128 + signal.SIGTERM
            assert "Traceback" not in client.process.stderr.read()


def test_workers_exit_with_their_parent(client):
    workers = get_workers(client)
    client.process.kill()
    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
