"""Requests to `recns serve` on loopback, for random known users, while events stream in.

A paced request is timed from its due time, so a stall counts for every request that it delays.
Memory is the proportional set size of all the server's processes. This client shares their cores.
"""

import argparse
import asyncio
import itertools
import json
import random
import re
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import uvloop
from common import print_row, run_server

from recns.model import serialization

CONNECTIONS, WRITERS, BATCH_SIZE = 32, 4, 200


def encode_request(route, body):
    text = json.dumps(body).encode()
    headers = b"POST /%b HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n" % route
    return headers + b"content-length: %d\r\n\r\n%b" % (len(text), text)


async def send_requests(port, requests, rate, seconds, connections):
    """Each request's time. Without a rate, a connection sends as soon as it has its reply."""
    latencies, counter, start = [], itertools.count(), time.perf_counter()

    async def run_connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (now := time.perf_counter()) < start + seconds:
            due_time = start + next(counter) / rate if rate else now
            if due_time > now:  # exclude the event loop's timer delay from the latency
                await asyncio.sleep(due_time - now)
                due_time = time.perf_counter()
            writer.write(next(requests))
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", headers)[0]))
            latencies.append(time.perf_counter() - due_time)
            if headers.split()[1] != b"200":
                raise SystemExit(body)
        writer.close()

    await asyncio.gather(*(run_connection() for _ in range(connections)))
    return np.array(latencies), time.perf_counter() - start


async def measure_load(port, events, rate, event_rate, seconds):
    request_bodies = [{"user_id": random.choice(events.user_ids.strings)} for _ in range(20_000)]
    batches = [
        [
            {"user_id": random.choice(events.user_ids.strings), "item_id": item}
            for item in events.item_ids.strings[np.random.choice(events.items, BATCH_SIZE)]
        ]
        for _ in range(int(event_rate * seconds / BATCH_SIZE) + 2 * WRITERS)
    ]
    requests = itertools.cycle([encode_request(b"recommend", body) for body in request_bodies])
    event_requests = iter([encode_request(b"events", batch) for batch in batches])
    (latencies, elapsed), (write_latencies, write_seconds) = await asyncio.gather(
        send_requests(port, requests, rate, seconds, CONNECTIONS),
        send_requests(
            port, event_requests, event_rate / BATCH_SIZE, seconds, WRITERS * bool(event_rate)
        ),
    )
    quantiles = (f"{1e3 * np.quantile(latencies, quantile):.1f}" for quantile in (0.5, 0.99))
    rates = (
        f"{count:,.0f}"
        for count in (len(latencies) / elapsed, BATCH_SIZE * len(write_latencies) / write_seconds)
    )
    print_row(rate or "unlimited", *rates, *quantiles)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path)
parser.add_argument("loads", nargs="+", help="REQUESTS/EVENTS a second, as in 3000/10000 or 0/0")
parser.add_argument("--workers", default="2")
parser.add_argument("--seconds", type=float, default=8)
args = parser.parse_args()

events = serialization.load_model(args.model, trainable=False).events
with tempfile.TemporaryDirectory() as directory:
    path = shutil.copy(args.model, directory)
    with run_server(path, "--workers", args.workers) as (server, port, startup_seconds):
        print_row("target rate", "requests a second", "events a second", "median, ms", "p99, ms")
        for load in args.loads:
            rate, event_rate = map(int, load.split("/"))
            uvloop.run(measure_load(port, events, rate, event_rate, args.seconds))
        parent = psutil.Process(server.pid)
        sizes = [process.memory_full_info() for process in (parent, *parent.children())]
        total, worker_size = sum(size.pss for size in sizes), sizes[-1].uss
        print(
            f"Ready in {startup_seconds:.1f} s. {total / 1e9:.2f} GB, "
            f"{worker_size / 1e9:.2f} of it one worker's own."
        )
