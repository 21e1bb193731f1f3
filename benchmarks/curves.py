"""Recall against training time on Gowalla, against the peers. It draws benchmarks/out/curves.png.

The peers' settings are chosen on a validation part, and that time is not counted.
"""

import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROOT, get_split_paths, parse_arguments, print_row, run_peer
from matplotlib.figure import Figure
from validation import create_validator

import recns
from recns.config.presets import resolve_settings
from recns.data.interactions import InteractionMatrix
from recns.evaluation import baselines
from recns.evaluation.dot_product import DotProductRecommender
from recns.evaluation.evaluate import evaluate_mean
from recns.evaluation.held_out import HeldOut
from recns.kernels.ragged import RaggedArray

PUBLISHED_LIGHTGCN = 0.183
LENSKIT_GRID = [
    *product((16_384, 65_536), (0.03, 0.1), [0.01]),
    *product([65_536], (0.1, 0.2), [0.05]),
    (65_536, 0.1, 0.2),
]
"""Batch sizes, rates and weight decays."""


def time_and_score(function, score):
    start_time, result = time.perf_counter(), function()
    return time.perf_counter() - start_time, score(result)


def run_lenskit(interactions, settings, budget_seconds, score, checkpoint_count):
    """(seconds, score) at about `checkpoint_count` epochs of one run, including its last."""
    with tempfile.TemporaryDirectory() as directory:
        edges, clicks = RaggedArray.from_csr(interactions.clicks), Path(directory, "clicks.csv")
        pd.DataFrame({"user_id": edges.row_indices, "item_id": edges.values}).to_csv(clicks)
        elapsed = np.cumsum(
            run_peer("lenskit", clicks, *settings, budget_seconds, directory)["times"]
        )
        epochs = np.unique(np.geomspace(len(elapsed), 1, checkpoint_count).round().astype(int))
        embeddings = (np.load(f"{directory}/{epoch}.npz").values() for epoch in epochs)
        scores = [score(DotProductRecommender(interactions, *pair)) for pair in embeddings]
    return list(zip(elapsed[epochs - 1], scores, strict=True))


def measure_curves(train, test):
    interactions, validator = (
        InteractionMatrix.from_events(train),
        create_validator(train, resolve_settings({})),
    )
    score = partial(
        evaluate_mean, held_out=HeldOut.from_events(test, interactions), metric=validator.metric
    )

    def run_default(**settings):
        fit = partial(recns.fit, train, progress=False, **settings)
        return time_and_score(fit, lambda model: model.evaluate(test)["recall@20"])

    def score_on_validation(settings):
        result = run_lenskit(validator.feedback, settings, 40, validator.score, 1)[-1][1]
        print_row("LensKit on validation", *settings, result)
        return result

    run_default(valid=None, second_stage=False, epochs=1)  # loads the kernels
    fit_tuned_als = partial(
        baselines.fit_als, interactions, *baselines.tune_als(validator.feedback, validator.score)
    )
    return {
        "recns, with its search and second stage": [run_default()],
        "recns, one run": [
            run_default(valid=None, second_stage=False, epochs=epochs) for epochs in (2, 4, 8, 16)
        ],
        "recns, paper preset": [
            run_default(valid=None, second_stage=False, preset="paper", epochs=n)
            for n in (5, 10, 20)
        ],
        "LensKit LightGCN": run_lenskit(
            interactions, max(LENSKIT_GRID, key=score_on_validation), 120, score, 7
        ),
        "implicit ALS": [time_and_score(fit_tuned_als, score)],
    }


def plot_curves(curves):
    figure = Figure(figsize=(7.2, 4.2), layout="constrained")
    axes = figure.subplots()
    styles = zip(("C0", "C0", "C9", "C1", "C2"), "*oosD", (14, 6, 6, 6, 7), strict=True)
    for (name, points), (colour, marker, size) in zip(curves.items(), styles, strict=True):
        line = "-" if len(points) > 1 else ""
        axes.plot(*zip(*points, strict=True), marker + line, color=colour, ms=size, label=name)
    axes.axhline(PUBLISHED_LIGHTGCN, color="grey", ls=":", label="LightGCN, as published")
    axes.set(xscale="log", xlabel="seconds of training, on 2 cores", ylabel="Recall@20 on Gowalla")
    axes.set_xticks([2, 5, 10, 20, 50, 100], ["2", "5", "10", "20", "50", "100"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, fontsize=9, loc="outside lower center", ncols=2)
    (output := ROOT / "benchmarks" / "out").mkdir(exist_ok=True)
    figure.savefig(output / "curves.png", dpi=110)


if __name__ == "__main__":
    data_directory, _ = parse_arguments(__doc__, ())
    curves = measure_curves(*map(recns.read, get_split_paths(data_directory, "gowalla")))
    for name, points in curves.items():
        print_row(name, *(f"{recall:.4f} in {elapsed:.1f} s" for elapsed, recall in points))
    plot_curves(curves)
