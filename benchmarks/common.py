"""What the benchmarks share: the data sets, the command, and peers in their own environments."""

import argparse
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

ROOT = Path(__file__).parent.parent
TRAIN_FILES = {
    "gowalla": "gowalla/train.txt",
    "yelp2018": "yelp2018/train.txt",
    "zhihurec": "zhihurec/train.csv.gz",
    "kuairand": "kuairand/train.csv.gz",
}
PEER_REQUIREMENTS = {
    "lenskit": ["torch==2.13.0", "lenskit"],
    "recbole": ["torch==2.13.0", "recbole==1.2.1", "scipy<1.13", "numpy<2", "setuptools"],
}


class CommandError(Exception):
    """A process failed. The message is what it printed."""


def parse_arguments(description, parts, needs_data=True):
    """The directory of data sets, and which parts of a benchmark to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.set_defaults(data_directory=None)
    if needs_data:
        parser.add_argument(
            "data_directory", type=Path, help="a directory with a directory for each data set"
        )
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(parts)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    return args.data_directory, args.parts or list(parts)


def get_split_paths(data_directory, name):
    return data_directory / TRAIN_FILES[name], data_directory / TRAIN_FILES[name].replace(
        "train", "test"
    )


# A child's peak memory starts from its parent's, so a small process in between measures it.
MEASURE_SCRIPT = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_process(*command):
    """Run a whole process on Linux. Returns its output, its seconds and its peak memory in GB."""
    result = subprocess.run(
        [sys.executable, "-c", MEASURE_SCRIPT, *map(str, command)], capture_output=True, text=True
    )
    if result.returncode:
        raise CommandError(result.stderr)
    *lines, last = result.stdout.splitlines(keepends=True)
    elapsed, kilobytes = map(float, last.split())
    return "".join(lines), elapsed, kilobytes * 1024 / 1e9


def run_recns(*arguments):
    return run_process(sys.executable, "-m", "recns", *arguments)


def run_recns_json(*arguments):
    return json.loads(run_recns(*arguments, "--json")[0])


@contextmanager
def run_server(model, *flags):
    """Yield a server on loopback once it answers, its port, and the seconds that took."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "recns", "serve", model, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            port = int(server.stderr.readline().rpartition(":")[2])
            health = HTTPConnection("127.0.0.1", port)
            health.request("GET", "/health")
            health.getresponse().read()
            yield server, port, time.perf_counter() - start_time
        finally:
            server.terminate()


def get_peak_memory(pid):
    """A running process's peak memory in GB."""
    return (
        int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e9
    )


def run_peer(name, *arguments):
    """Run benchmarks/peers/NAME_run.py in that peer's environment, which is made on first use."""
    environment = ROOT / ".peers" / name
    python = environment / "bin" / "python"
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", *PEER_REQUIREMENTS[name]], check=True
        )
        (environment / "installed").touch()
    output, _, peak = run_process(
        python, ROOT / "benchmarks" / "peers" / f"{name}_run.py", *arguments
    )
    return json.loads(output.splitlines()[-1]) | {"peak": peak}


def measure_seconds(function, repeats=1):
    """The median time of some calls."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return sorted(durations)[repeats // 2]


def print_row(*cells):
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
