"""The HTTP server. It requires the `serve` extra."""

import ipaddress
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path

from recns.errors import RecnsError
from recns.online.database import EventStoreUnavailableError
from recns.online.event_store import EventStore
from recns.online.locations import check_new_store, get_store_location
from recns.server.metrics import SharedMetrics
from recns.server.middleware import API_KEY_VARIABLE, UNTRUSTED_CLIENT_MESSAGE, AccessPolicy
from recns.server.reloader import LoadState, ModelReloader
from recns.server.workers import MAX_GENERATIONS, run_worker, supervise_workers

logger = logging.getLogger(__name__)


def run_server(
    model_path: Path,
    load_model: LoadState,
    address: tuple[str, int],
    proxy_hosts: list[str],
    worker_count: int,
    store_url: str | None,
) -> None:
    if worker_count > 1 and not hasattr(os, "fork"):
        raise RecnsError("--workers requires fork, which this system lacks. Start several servers.")
    key = os.environ.get(API_KEY_VARIABLE)
    if key is not None and not (key.isascii() and key.isprintable() and key.strip() == key != ""):
        raise RecnsError(f"{API_KEY_VARIABLE} is empty or not a valid header value. Set another.")
    location = get_store_location(model_path, store_url)
    store = None if location is None else EventStore(location)
    if store_url is None and store is not None and store.file and not store.file.exists():
        check_new_store(model_path, store.file)
    with _create_listener(*address) as listener:
        metrics = SharedMetrics(MAX_GENERATIONS * worker_count)
        reloader = ModelReloader(model_path, load_model, store, metrics)
        ip_address, port = listener.getsockname()[:2]
        host = f"[{ip_address}]" if ":" in ip_address else ip_address
        is_loopback = ipaddress.ip_address(ip_address).is_loopback
        allowed_hosts = [host, "localhost", *proxy_hosts] if is_loopback else None
        access_policy = AccessPolicy(key, allowed_hosts, proxy_hosts)
        logger.info("Serving %s at http://%s:%d", model_path, host, port)
        if not access_policy.trusts_clients:
            logger.warning(UNTRUSTED_CLIENT_MESSAGE)
        try:
            if worker_count == 1:
                run_worker(reloader, access_policy, listener)
            else:
                supervise_workers(reloader, access_policy, listener, worker_count)
        finally:
            if store is not None:  # a stopped SQLite store is one file
                with suppress(EventStoreUnavailableError):
                    store.checkpoint()
                store.close()


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise RecnsError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Pass --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
