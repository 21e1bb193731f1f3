"""Counters and flags in memory shared by a server's processes, and their Prometheus format.

prometheus_client's multiprocess mode would take a lock per increment and leave a file per worker.
"""

import ctypes
import math
import mmap
from bisect import bisect_left
from types import SimpleNamespace

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from recns.server.schemas import Health

ROUTES = "recommend similar rank explain events items users other".split()
BUCKET_SECONDS = 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2


class SharedServerState(ctypes.Structure):
    _fields_ = (
        ("generation", ctypes.c_int64),  # of the workers that should accept connections
        (
            "purged_position",
            ctypes.c_int64,
        ),  # store position up to which deletions are purged from files
        (
            "deferred_position",
            ctypes.c_int64,
        ),  # position of the last record that a worker applied partly
        ("reload_failed", ctypes.c_bool),
        ("write_failed", ctypes.c_bool),
    )


class SharedMetrics:
    """Each worker writes only row `worker_index`, which a successor reuses: no lock is needed."""

    def __init__(self, max_workers: int) -> None:
        memory = mmap.mmap(-1, ctypes.sizeof(SharedServerState))
        self.server_state = SharedServerState.from_buffer(memory)
        self.max_workers, self.worker_index = max_workers, 0
        self._requests = _allocate_shared_array(max_workers, len(ROUTES), 6)  # by status // 100
        self._buckets = _allocate_shared_array(max_workers, len(ROUTES), len(BUCKET_SECONDS) + 1)
        self._seconds = _allocate_shared_array(max_workers, len(ROUTES))
        self._events = _allocate_shared_array(max_workers)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        route = path[1:].partition("/")[0]
        route_index = ROUTES.index(route if route in ROUTES else "other")
        self._requests[self.worker_index, route_index, status // 100] += 1
        self._buckets[self.worker_index, route_index, bisect_left(BUCKET_SECONDS, seconds)] += 1
        self._seconds[self.worker_index, route_index] += seconds

    def count_events(self, event_count: int) -> None:
        self._events[self.worker_index] += event_count

    def render_text(self, health: Health) -> bytes:
        requests = CounterMetricFamily("recns_requests", "Responses.", labels=["route", "status"])
        latency = HistogramMetricFamily("recns_request_seconds", "Latency.", labels=["route"])
        bounds = [*map(str, BUCKET_SECONDS), "+Inf"]
        for index, route in enumerate(ROUTES):
            for status_class, count in enumerate(self._requests[:, index].sum(axis=0)):
                if count or status_class in (2, 4, 5):
                    requests.add_metric([route, f"{status_class}xx"], count)
            buckets = zip(bounds, self._buckets[:, index].sum(axis=0).cumsum(), strict=True)
            latency.add_metric([route], list(buckets), self._seconds[:, index].sum())
        events = CounterMetricFamily("recns_events", "Stored events.", self._events.sum())
        gauges = [
            ("recns_data_age_seconds", "Age of the latest event.", health.data_age_seconds),
            ("recns_unlearned_rows", "Stored rows that await an update.", health.unlearned),
            ("recns_store_down", "1 while the event store is down.", health.store == "down"),
            ("recns_reload_failed", "1 while the model fails to load.", bool(health.reload_error)),
        ]
        families = [requests, latency, events]
        families += [GaugeMetricFamily(*gauge) for gauge in gauges if gauge[2] is not None]
        return generate_latest(SimpleNamespace(collect=lambda: families))


def _allocate_shared_array(*shape: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, 8 * math.prod(shape)), np.float64).reshape(shape)
