"""The figures of docs/scaling.md: the growth of an epoch, memory, and two workers. Linux only."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import parse_arguments, print_row, run_process, run_recns
from simulated import add_timestamps, simulate_events, simulate_item_table

TORCHRUN = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"


def write_events(rows, directory):
    rows.to_parquet(directory / "log.parquet", index=False)
    return directory / "log.parquet"


def measure_training(events, epochs, *flags, workers=1):
    """The median epoch with its region draws, the largest process's peak GB, and the report."""
    arguments: tuple = (
        "train",
        events,
        "--out",
        events.with_name("model"),
        "--valid=none",
        f"--epochs={epochs}",
    )
    arguments = (*arguments, "--set=second_stage=false", "--force", *flags, "--json")
    output, _, peak = (
        run_recns(*arguments) if workers == 1 else run_process(*TORCHRUN, "-m", "recns", *arguments)
    )
    report = json.loads(output)
    times = [sum(epoch["seconds"].values()) for epoch in report["history"]]
    return statistics.median(times), peak, report


def benchmark_growth(directory):
    print_row("scale", "preset", "seconds an epoch", "over the first scale's", "peak GB")
    reference: dict[str, float] = {}
    for scale, epochs in ((1, 7), (10, 3)):
        events = write_events(simulate_events(scale), directory)
        for preset in ("default", "paper"):
            epoch, peak, _ = measure_training(events, epochs, "--preset", preset)
            print_row(scale, preset, epoch, epoch / reference.setdefault(preset, epoch), peak)


def benchmark_whole(directory):
    """The default `train`, with its search, retrievers and ranker."""
    print_row("log", "scale", "seconds", "over the first scale's", "peak GB", "")
    reference: dict[str, float] = {}
    run_recns(
        "train", write_events(simulate_events(0.2), directory), "--out", directory / "warm"
    )  # compiles
    for variant, scale in (("timed", 1), ("timed", 10), ("untimed", 1), ("untimed", 10)):
        rows = (
            add_timestamps(simulate_events(scale)) if variant == "timed" else simulate_events(scale)
        )
        arguments: tuple = (
            "train",
            write_events(rows, directory),
            "--out",
            directory / f"{variant}-{scale}",
        )
        if variant == "timed":
            simulate_item_table(rows).to_parquet(directory / "items.parquet")
            arguments += "--items", directory / "items.parquet"
        del rows
        output, elapsed, peak = run_recns(*arguments)
        settings_line = next(line for line in output.splitlines() if line.startswith("Settings"))
        print_row(
            variant,
            scale,
            elapsed,
            elapsed / reference.setdefault(variant, elapsed),
            peak,
            settings_line,
        )


def benchmark_memory(directory):
    """Peak bytes as a + b * clicks + c * nodes, from three logs that differ in their density."""
    rows = simulate_events(6)
    sparse, dense = (
        rows[::4],
        rows.assign(user_id=rows["user_id"] // 4, item_id=rows["item_id"] // 4),
    )
    equations, peaks = [], []
    for sample in (rows, sparse, dense):
        _, peak, report = measure_training(write_events(sample, directory), 1, "--set", "steps=4")
        equations.append([1, report["clicks"], report["users"] + report["items"]])
        peaks.append(peak * 1e9)
        print_row("clicks, nodes, peak GB", *equations[-1][1:], peak)
    fixed, bytes_per_click, bytes_per_node = np.linalg.solve(equations, peaks)
    print_row("fixed GB, bytes a click, bytes a node", fixed / 1e9, bytes_per_click, bytes_per_node)


def benchmark_workers(directory):
    print_row("run", "one thread", "two workers", "speed-up", "GB alone", "GB each")
    for scale, epochs, *flags in (
        (1, 3, "--preset=default"),
        (1, 3, "--set=encoder.dimensions=128"),
        (1, 3, "--set=encoder.dimensions=256"),
        (1, 3, "--set=encoder.dimensions=512"),
        (1, 2, "--encoder=ngcf"),
    ):
        events = write_events(simulate_events(scale), directory)
        single_seconds, peak, _ = measure_training(events, epochs, *flags, "--threads=1")
        parallel_seconds, worker_peak, _ = measure_training(events, epochs, *flags, workers=2)
        print_row(
            f"{scale}x {' '.join(flags)}",
            single_seconds,
            parallel_seconds,
            single_seconds / parallel_seconds,
            peak,
            worker_peak,
        )


def benchmark_traffic(directory):
    events = write_events(simulate_events(1), directory)
    print(run_process(*TORCHRUN, Path(__file__).with_name("traffic.py"), events)[0], end="")


PARTS = {
    part.__name__.removeprefix("benchmark_"): part
    for part in (
        benchmark_whole,
        benchmark_growth,
        benchmark_memory,
        benchmark_workers,
        benchmark_traffic,
    )
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in parse_arguments(__doc__, PARTS, needs_data=False)[1]:
            PARTS[part](Path(name))
