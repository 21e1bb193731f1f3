"""The tables of docs/samplers.md. Reports are left in benchmarks/out."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from common import ROOT, TRAIN_FILES, get_split_paths, parse_arguments, print_row
from validation import create_validator

import recns
from recns.config.metrics import Metric
from recns.config.presets import resolve_settings
from recns.data.interactions import InteractionMatrix
from recns.evaluation.dot_product import DotProductRecommender
from recns.evaluation.evaluate import evaluate_users
from recns.evaluation.held_out import HeldOut
from recns.experiments.gaps import Gap
from recns.nn.samplers import SAMPLERS
from recns.nn.training.loop import Runtime
from recns.training.hyperparameter_search import HyperparameterSearch

OUTPUT_DIRECTORY = ROOT / "benchmarks" / "out"
METRICS = [Metric.parse(name) for name in ("recall@20", "ndcg@20")]
IMPRESSION_DATASETS = "kuairand", "zhihurec"
PAIR = {"preset": "paper", "samplers": ["recns", "uniform"]}


def run_comparison(data_directory, table, name, **options):
    train, test = get_split_paths(data_directory, name)
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    result = recns.compare(train, test=test, cache=OUTPUT_DIRECTORY / "cache", **options)
    for suffix in (".html", ".csv"):
        result.save(OUTPUT_DIRECTORY / f"{table}{suffix}")
    print(f"### {table}\n\n{result.to_markdown()}\n{result.verdict}\n", flush=True)


def benchmark_verdicts(data_directory):
    """Whether `compare` says the same with seeds that have nothing in common."""
    for seed in range(0, 50, 10):
        run_comparison(
            data_directory, f"verdict-{seed}", "kuairand", samplers=PAIR["samplers"], seed=seed
        )


def measure_epoch_seconds(interactions, *samplers):
    """The CPU time of an epoch with each sampler. They alternate, so that any load is shared."""
    trainers = [
        Runtime().create_trainer(interactions, resolve_settings({"sampler": name}))
        for name in samplers
    ]
    times = np.zeros((6, len(trainers)))
    for epoch, index in np.ndindex(times.shape):
        start_time = time.process_time()
        trainers[index].start_epoch(epoch)
        trainers[index].run_epoch(epoch)
        times[epoch, index] = time.process_time() - start_time
    return np.median(times[1:], axis=0)


def benchmark_equal_time(data_directory, name):
    """The default with its search, then uniform sampling with as many epochs, and as much time."""
    events, test = map(recns.read, get_split_paths(data_directory, name))
    interactions, runtime = InteractionMatrix.from_events(events), Runtime()
    held_out = HeldOut.from_events(test, interactions)

    def search_and_evaluate(label, **overrides):
        settings = resolve_settings({"second_stage": False, **overrides})
        best_settings = (
            HyperparameterSearch(runtime, create_validator(events, settings), settings)
            .run()
            .get_best_settings()
        )
        outcome = runtime.train("", interactions, best_settings)
        scores = list(
            evaluate_users(
                DotProductRecommender(interactions, *outcome.embeddings), held_out, METRICS
            ).values()
        )
        means = (f"{score.mean():.4f}" for score in scores)
        sampler = best_settings.sampler
        strengths = (
            (sampler.shares.catalogue, sampler.weak_positives) if sampler.name == "recns" else ()
        )
        print_row(
            name, label, settings.seed, *means, best_settings.epochs, best_settings.l2, *strengths
        )
        return scores[0], best_settings.epochs

    cost_ratio = np.divide(*measure_epoch_seconds(interactions, "recns", "uniform"))
    print_row(name, "an epoch of recns over one of uniform", cost_ratio)
    recns_scores = []
    uniform: dict[str, list] = {"same epochs": [], "same time": []}
    for seed in range(3):
        scores, epochs = search_and_evaluate("recns", seed=seed)
        recns_scores.append(scores)
        for (label, runs), count in zip(
            uniform.items(), (epochs, epochs * cost_ratio), strict=True
        ):
            runs.append(
                search_and_evaluate(label, sampler="uniform", epochs=round(count), seed=seed)[0]
            )
    for label, runs in uniform.items():
        gap = Gap.from_scores(np.array(recns_scores), np.array(runs))
        print_row(name, f"recns over uniform, {label}", f"{gap.change:+.1%} ± {gap.noise:.1%}")


TABLES: dict[str, dict] = {
    **{
        f"samplers-{name}": {"name": name, "samplers": list(SAMPLERS)}
        for name in IMPRESSION_DATASETS
    },
    "samplers-gowalla": {
        "name": "gowalla",
        "samplers": [name for name in SAMPLERS if name != "exposure"],
        "seeds": 1,
    },
    **{
        f"claim-{name}": {"name": name, **PAIR, "encoders": ["lightgcn", "ngcf", "pinsage"]}
        for name in (*IMPRESSION_DATASETS, "gowalla")
    },
    **{f"ablation-{name}": {"name": name, "ablation": True} for name in IMPRESSION_DATASETS},
}
PARTS: dict[str, Callable] = {
    f"time-{name}": partial(benchmark_equal_time, name=name) for name in TRAIN_FILES
}
PARTS |= {
    table: partial(run_comparison, table=table, **options) for table, options in TABLES.items()
}
PARTS["verdicts"] = benchmark_verdicts

if __name__ == "__main__":
    data_directory, parts = parse_arguments(__doc__, PARTS)
    for part in parts:
        PARTS[part](data_directory)
