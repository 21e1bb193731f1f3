"""Test scores of the presets, run as a user would run them."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import get_split_paths, parse_arguments, print_row, run_recns, run_recns_json

METRICS = "recall@20", "ndcg@20"
EMBEDDINGS_ONLY_FLAGS = "--set", "second_stage=false"


def evaluate_run(data_directory, name, label, *flags, seeds=1, metrics=METRICS, subcommand="train"):
    train, test = get_split_paths(data_directory, name)
    scores = []
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(seeds):
            model = Path(directory, f"{seed}.recns")
            _, seconds, _ = run_recns(subcommand, train, "--out", model, "--seed", seed, *flags)
            evaluate = ["evaluate", model, test, "--exclude", "clicked"]
            evaluate += "--metrics", ",".join(metrics)
            full, embeddings_only = (
                run_recns_json(*evaluate),
                run_recns_json(*evaluate, "--vectors-only"),
            )
            scores.append(
                [
                    *(result[metric] for result in (full, embeddings_only) for metric in metrics),
                    seconds,
                ]
            )
    *means, seconds = np.mean(scores, axis=0)
    seed_scores = " ".join(f"{score[0]:.4f}" for score in scores)
    print_row(name, label, *(f"{mean:.4f}" for mean in means), seed_scores, f"{seconds:.0f}")


def benchmark_unordered(data_directory):
    """Without the order of each line, which published models do not use either."""
    for name in ("gowalla", "yelp2018"):
        evaluate_run(data_directory, name, "--time-col none", "--time-col", "none")


def benchmark_tuned(data_directory):
    for name, minutes in (("gowalla", 2), ("zhihurec", 2), ("kuairand", 1)):
        evaluate_run(
            data_directory,
            name,
            f"tune, {minutes} minutes",
            "--minutes",
            minutes,
            subcommand="tune",
        )


def benchmark_baseline(data_directory):
    evaluate_run(data_directory, "gowalla", "lightgcn", "--preset", "lightgcn", "--valid", "none")


def benchmark_regions(data_directory):
    for region in ("intermediate", "catalogue", "distant"):
        shares = "--set", "sampler.shares.intermediate=0", "--set", f"sampler.shares.{region}=1"
        evaluate_run(
            data_directory,
            "gowalla",
            f"paper, {region}",
            "--preset",
            "paper",
            "--valid",
            "none",
            *shares,
        )


def benchmark_encoders(data_directory):
    for encoder, epochs in (("ngcf", 40), ("pinsage", 16)):
        flags = "--encoder", encoder, "--valid", "none", "--epochs", epochs, *EMBEDDINGS_ONLY_FLAGS
        evaluate_run(data_directory, "gowalla", encoder, *flags)


def benchmark_claim(data_directory):
    """The paper's claim for NGCF and PinSage, with the preset's settings and no search."""
    for encoder in ("ngcf", "pinsage"):
        for sampler in ("recns", "uniform"):
            flags = "--preset", "paper", "--encoder", encoder, "--sampler", sampler
            evaluate_run(
                data_directory, "gowalla", f"paper, {encoder}, {sampler}", *flags, "--valid", "none"
            )


def benchmark_mixgcf(data_directory):
    flags = "--sampler", "mixgcf", "--set", "sampler.candidates=32", *EMBEDDINGS_ONLY_FLAGS
    evaluate_run(data_directory, "yelp2018", "mixgcf", *flags)


PARTS: dict[str, Callable] = {
    name: partial(evaluate_run, name=name, label="default") for name in ("gowalla", "yelp2018")
}
PARTS |= {
    name: partial(evaluate_run, name=name, label="default", seeds=3, metrics=(*METRICS, "auc"))
    for name in ("zhihurec", "kuairand")
}
PARTS |= {
    part.__name__.removeprefix("benchmark_"): part
    for part in (
        benchmark_unordered,
        benchmark_tuned,
        benchmark_baseline,
        benchmark_regions,
        benchmark_encoders,
        benchmark_claim,
        benchmark_mixgcf,
    )
}

if __name__ == "__main__":
    data_directory, parts = parse_arguments(__doc__, PARTS)
    print_row(
        "data", "run", "each metric", "then of the embeddings only", "the first by seed", "seconds"
    )
    for part in parts:
        PARTS[part](data_directory)
