"""Worker processes. They are forked from one loaded model, and so share its memory."""

import gc
import logging
import os
import signal
import socket
import threading
import time

import uvicorn

from recns.server.app import create_app
from recns.server.middleware import AccessPolicy
from recns.server.protocol import BoundedHttpProtocol
from recns.server.reloader import POLL_SECONDS, ModelReloader
from recns.server.store_client import EventStoreClient

logger = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 3
"""How long a request in progress may take after SIGTERM."""
DRAIN_TIMEOUT_SECONDS = 10
"""How long a worker with a replaced model keeps idle connections: twice the keep-alive timeout."""
MAX_GENERATIONS = 3
"""The number of model versions that workers may hold at once."""


class Worker(uvicorn.Server):
    """After a model swap it stops accepting, and forwards one last request per connection."""

    def __init__(self, reloader: ModelReloader, policy: AccessPolicy, parent_pid: int = 0) -> None:
        self.store_client, self.parent_pid = EventStoreClient(reloader), parent_pid
        self.drain_start_time = float("inf")
        config = uvicorn.Config(
            create_app(self.store_client, policy),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            http=BoundedHttpProtocol,
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        super().__init__(config)
        gc.freeze()  # a full collection would stall a request, and copy pages that workers share

    async def on_tick(self, counter: int) -> bool:
        if self.store_client.is_draining:
            self.drain_start_time = min(self.drain_start_time, time.monotonic())
            for server in self.servers:
                server.close()
            timeout = DRAIN_TIMEOUT_SECONDS if self.server_state.connections else POLL_SECONDS
            if time.monotonic() > self.drain_start_time + timeout:
                return True
        is_orphan = self.parent_pid not in (0, os.getppid())
        return await super().on_tick(counter) or is_orphan

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        watchdog = threading.Timer(SHUTDOWN_TIMEOUT_SECONDS + 2, os._exit, [1])
        watchdog.daemon = True
        watchdog.start()  # a thread may be blocked on the event store
        await super().shutdown(sockets)


def run_worker(reloader: ModelReloader, policy: AccessPolicy, listener: socket.socket) -> None:
    stop_event = threading.Event()

    def poll_model_file() -> None:
        while not stop_event.wait(POLL_SECONDS):
            reloader.reload()
            reloader.maintain_store()

    thread = threading.Thread(target=poll_model_file, daemon=True)
    thread.start()
    try:
        Worker(reloader, policy).run([listener])
    finally:
        stop_event.set()
        thread.join(1)  # so that it does not reopen the event store


def supervise_workers(
    reloader: ModelReloader, policy: AccessPolicy, listener: socket.socket, worker_count: int
) -> None:
    """Load each new model and fork workers for it. This process serves no requests."""
    metrics = reloader.metrics
    index_by_pid: dict[int, int] = {}
    current_pids: set[int] = set()
    try:
        while True:
            for pid in [pid for pid in index_by_pid if os.waitpid(pid, os.WNOHANG)[0]]:
                del index_by_pid[pid]
                if pid in current_pids:
                    current_pids.remove(pid)
                    logger.warning("Worker process %d exited. Starting a replacement.", pid)
            if len(index_by_pid) + worker_count <= metrics.max_workers and reloader.reload():
                metrics.server_state.generation += 1
                current_pids.clear()
            while len(current_pids) < worker_count:
                metrics.worker_index = min({*range(metrics.max_workers)} - {*index_by_pid.values()})
                pid = _fork_worker(reloader, policy, listener)
                index_by_pid[pid] = metrics.worker_index
                current_pids.add(pid)
            reloader.maintain_store()
            time.sleep(POLL_SECONDS)
    finally:
        listener.close()
        for pid in index_by_pid:
            os.kill(pid, signal.SIGTERM)
        for pid in index_by_pid:
            os.waitpid(pid, 0)


def _fork_worker(reloader: ModelReloader, policy: AccessPolicy, listener: socket.socket) -> int:
    reloader.prepare_updater(reloader.loaded_model.updater, requires_store=False)
    if reloader.event_store:
        reloader.event_store.close()
    parent_pid = os.getpid()
    if pid := os.fork():
        return pid
    try:
        Worker(reloader, policy, parent_pid).run([listener])
    except Exception:
        logger.exception("A worker failed.")
    finally:
        os._exit(0)  # the rest of the call stack belongs to the parent
