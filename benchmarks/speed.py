"""Speed and memory, each against a peer in the same run. Run it on an idle machine."""

import statistics
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import torch
from common import (
    get_split_paths,
    measure_seconds,
    parse_arguments,
    print_row,
    run_peer,
    run_process,
    run_recns,
)
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import recns
from recns.data.interactions import InteractionMatrix
from recns.nn.hardware.devices import allocate_table
from recns.nn.ops.adjacency import ClickAdjacency
from recns.nn.ops.products import propagate
from recns.nn.samplers import SAMPLERS

BATCH_SIZE = 65_536


def measure_epoch(events, batch_size=BATCH_SIZE, epochs=5, **settings):
    """The mean epoch after the first, region draws included."""
    model = recns.fit(
        events,
        valid=None,
        epochs=epochs,
        batch_size=batch_size,
        progress=False,
        second_stage=False,
        **settings,
    )
    return statistics.mean(sum(epoch.seconds.values()) for epoch in model.summary.history[1:])


def print_comparison(label, recns_result, peer_result, name):
    print_row(label, recns_result, peer_result, name, f"{peer_result / recns_result:.2f}x")


def measure_best_threading(function, repeats):
    """implicit recommends one BLAS thread. Return the faster time, with or without that limit."""
    with threadpool_limits(1, "blas"):
        single_thread_seconds = measure_seconds(function, repeats)
    return min(single_thread_seconds, measure_seconds(function, repeats))


def write_clicks(events, directory):
    events.to_frame()[["user_id", "item_id"]].to_csv(directory / "clicks.csv", index=False)
    return directory / "clicks.csv"


def benchmark_training(data_directory, directory):
    train = get_split_paths(data_directory, "gowalla")[0]
    events = recns.read(train)
    lenskit = run_peer("lenskit", write_clicks(events, directory), BATCH_SIZE)
    lightgcn_seconds = measure_epoch(events, preset="lightgcn")
    print_comparison("lightgcn epoch", lightgcn_seconds, lenskit["epoch"], "LensKit")
    graph = ClickAdjacency(InteractionMatrix.from_events(events).clicks)
    table = allocate_table(graph.matrix.shape[0], 64).normal_()
    with torch.no_grad():
        products = (
            measure_seconds(lambda: propagate(graph, table, [0.25] * 4), 21)
            * 2
            * -(-len(events) // BATCH_SIZE)
        )
    print_comparison("lightgcn epoch", lightgcn_seconds, products, "its sparse products alone")
    print_comparison(
        "paper epoch", measure_epoch(events, preset="paper"), lightgcn_seconds, "the lightgcn epoch"
    )
    print_comparison("default epoch", measure_epoch(events), lenskit["epoch"], "LensKit")

    model = directory / "default.recns"
    _, total_seconds, peak = run_recns("train", train, "--out", model)
    print_comparison("whole default run", total_seconds, 8 * lenskit["epoch"], "8 LensKit epochs")
    print_comparison("its peak GB", peak, lenskit["peak"], "LensKit")

    zhihu = get_split_paths(data_directory, "zhihurec")[0]
    print_row(
        "paper epoch on zhihurec, batch 8,192",
        measure_epoch(recns.read(zhihu), 8192, preset="paper"),
    )
    flags = "--preset", "paper", "--batch-size", 8192, "--valid", "none", "--epochs", 3
    print_row("its peak GB", run_recns("train", zhihu, "--out", model, *flags)[2])


def benchmark_parts(data_directory, directory):
    events = recns.read(get_split_paths(data_directory, "gowalla")[0])
    clicks = write_clicks(events, directory)
    recbole = run_peer("recbole", clicks, BATCH_SIZE)
    preparation = measure_seconds(lambda: InteractionMatrix.from_events(recns.read(clicks)), 5)
    print_comparison("log to matrices", preparation, recbole["preparation"], "RecBole")
    print_comparison(
        "ngcf epoch",
        measure_epoch(events, epochs=3, preset="lightgcn", encoder="ngcf"),
        recbole["ngcf"],
        "RecBole",
    )
    dns = {"name": "dns", "candidates": 32}
    print_comparison(
        "dns epoch, 32 candidates",
        measure_epoch(events, preset="lightgcn", sampler=dns),
        recbole["dns"],
        "RecBole",
    )

    events = recns.read(get_split_paths(data_directory, "zhihurec")[0])
    times = {
        name: measure_epoch(events, None, preset="lightgcn", sampler=name) for name in SAMPLERS
    }
    for name, time in times.items():
        print_row(
            f"{name} epoch on zhihurec",
            time,
            times["uniform"],
            "uniform",
            f"costs {time / times['uniform']:.2f}x",
        )


def benchmark_lists(data_directory, directory):
    events = recns.read(get_split_paths(data_directory, "gowalla")[0])
    model, clicks = (
        recns.fit(events, search=[], progress=False),
        csr_matrix(InteractionMatrix.from_events(events).clicks, dtype="f"),
    )
    als = AlternatingLeastSquares(64, num_threads=0)
    embeddings = model.state.pipeline.embeddings
    als.user_factors, als.item_factors = embeddings.users, embeddings.items
    users, user_indices = model.user_ids, np.arange(clicks.shape[0])
    peer_result = measure_best_threading(lambda: als.recommend(user_indices, clicks, N=20), 3)
    for name, recns_result in (
        ("embeddings only", model.vectors_only()),
        ("with the second stage", model),
    ):
        print_comparison(
            f"top 20 for all, {name}",
            measure_seconds(
                lambda recns_result=recns_result: recns_result.recommend(users, k=20), 3
            ),
            peer_result,
            "implicit",
        )

    history, user_clicks = list(model.item_ids[clicks[7].indices]), clicks[7]
    peer_result = measure_best_threading(lambda: als.recommend(7, user_clicks, N=20), 501)
    print_comparison(
        "one user, ms",
        1e3 * measure_seconds(lambda: model.recommend(users[7], k=20), 501),
        1e3 * peer_result,
        "implicit",
    )
    peer_result = measure_best_threading(
        lambda: als.recommend(7, user_clicks, N=20, recalculate_user=True), 501
    )
    print_comparison(
        "one history, ms",
        1e3 * measure_seconds(lambda: model.recommend(history=history, k=20), 501),
        1e3 * peer_result,
        "implicit",
    )

    model.save(directory / "m.recns")
    print_row("recns --help", statistics.median(run_recns("--help")[1] for _ in range(5)))
    print_row(
        "recns recommend --user",
        statistics.median(
            run_recns("recommend", directory / "m.recns", "--user", 7)[1] for _ in range(5)
        ),
    )
    _, total_seconds, peak = run_recns(
        "recommend", directory / "m.recns", "--all-users", "-k", 20, "--out", directory / "r.csv"
    )
    print_row("recns recommend --all-users", total_seconds, f"{peak:.2f} GB")


def benchmark_large(data_directory, directory):
    """50 million simulated rows: 2 million users, and 500,000 items with heavy-tailed degrees."""
    relation = duckdb.sql("""
        SELECT 'user-' || hash(n) % 2000000 AS user_id,
               'item-' || floor(5e5 * pow(hash(n, 1) % 1000000 / 1e6, 3))::INT AS item_id,
               (n % 4 = 0)::INT AS clicked, 1700000000 + n AS timestamp
        FROM range(50000000) AS rows(n)
    """)
    assert relation is not None
    relation.write_csv(str(directory / "large.csv"))
    code = (
        "import sys, recns; from recns.data.interactions import InteractionMatrix; "
        "InteractionMatrix.from_events(recns.read(sys.argv[1]))"
    )
    _, total_seconds, peak = run_process(sys.executable, "-c", code, directory / "large.csv")
    print_row("50 million rows to matrices", total_seconds, f"{peak:.2f} GB")


PARTS = {
    part.__name__.removeprefix("benchmark_"): part
    for part in (benchmark_training, benchmark_parts, benchmark_lists, benchmark_large)
}

if __name__ == "__main__":
    data_directory, selected = parse_arguments(__doc__, PARTS)
    print_row("seconds, unless named", "recns", "reference", "reference name", "reference / recns")
    with tempfile.TemporaryDirectory() as directory:
        for part in selected:
            PARTS[part](data_directory, Path(directory))
