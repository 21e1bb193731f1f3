"""Runs a comparison: for each cell and seed, a search and then a run on all training events."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from statistics import fmean, median_low
from typing import Any

import numpy as np

from recns.config.metrics import DEFAULT_METRICS, Metric
from recns.config.settings import Settings
from recns.data.events import Events
from recns.data.splitting import resolve_per_user_method
from recns.data.visitors import resolve_visitors
from recns.errors import RecnsError
from recns.evaluation.baselines import fit_als, fit_click_rate, fit_popularity, tune_als
from recns.evaluation.dot_product import DotProductRecommender
from recns.evaluation.evaluate import evaluate_users
from recns.evaluation.held_out import HeldOut
from recns.experiments.diagnostics import diagnose_sampler
from recns.experiments.gaps import BASELINE, ResultRow
from recns.experiments.grid import Cell
from recns.experiments.results import SAME_TIME_SUFFIX, Comparison
from recns.io import PathLike
from recns.io.archive import Arrays, strip_prefix
from recns.nn.embeddings import build_training_interactions
from recns.nn.graph.inspection import inspect_events
from recns.nn.hardware.devices import to_device
from recns.nn.hardware.scoring import get_index_factory
from recns.nn.training.checkpoints import Checkpoints, compute_fingerprint
from recns.nn.training.loop import Runtime
from recns.training.hyperparameter_search import HyperparameterSearch
from recns.training.validation import ValidationData, Validator

logger = logging.getLogger(__name__)

MAX_TIME_RATIO = 1.15
"""Above this ratio of RecNS's time to uniform sampling's, uniform also runs for the same time."""
RunResult = tuple[dict[str, Any], Arrays]
"""JSON metadata, and each metric's value for each test user."""


def compare(
    events: Events,
    test: Events | None,
    valid: ValidationData,
    cells: list[Cell],
    seed_count: int,
    cache_directory: PathLike | None,
    runtime: Runtime,
) -> Comparison:
    if seed_count < 1:
        raise RecnsError(f"seeds must be 1 or more, not {seed_count}.")
    settings, split = cells[0].settings, "the test file"
    source = re.match(r"Read (.+?): [\d,]+ rows?\b", events.origin, re.DOTALL)
    dataset_name = source[1] if source else "this log"
    events = resolve_visitors(events)
    if test is None:
        method = resolve_per_user_method(settings.split, events.timestamps)
        events, test = events.split(by=method, seed=settings.seed)
        split = test.origin
    runner = _ComparisonRunner(events, test, valid, settings, seed_count, cache_directory, runtime)
    for cell in cells:
        runner.warm_up(cell)

    rows: list[ResultRow] = []
    for _, group in groupby(cells, key=lambda cell: cell.encoder):
        results = {cell.sampler: (cell, runner.run_cell(cell)) for cell in group}
        rows += [row for _, row in results.values()]
        if {"recns", "uniform"} <= results.keys():
            rows += runner.run_for_same_time(*results["uniform"], results["recns"][1].seconds)
    rows += runner.run_baselines()
    test_users, statistics = runner.held_out.users, inspect_events(events, 3)
    activity = runner.interactions.user_degrees[test_users] * (test_users >= 0)
    return Comparison(rows, settings.preset, split, seed_count, activity, statistics, dataset_name)


class _ComparisonRunner:
    """Holds the data that all cells share, and caches finished runs."""

    def __init__(
        self,
        events: Events,
        test: Events,
        valid: ValidationData,
        settings: Settings,
        seed_count: int,
        cache_directory: PathLike | None,
        runtime: Runtime,
    ) -> None:
        self.interactions, self.runtime = build_training_interactions(events, settings), runtime
        self.validators: dict[int, Validator] = {}
        for seed in range(settings.seed, settings.seed + seed_count):
            seeded = settings.with_overrides({"seed": seed})
            if not (validator := Validator.from_events(events, valid, seeded, runtime.device)):
                raise RecnsError(
                    "A comparison needs validation data. Pass --valid, or use a larger log."
                )
            self.validators[seed] = validator
        self.held_out = HeldOut.from_events(test, self.interactions)
        has_impressions = self.held_out.impressions.totals[self.held_out.users >= 0].any()
        names = [settings.metric, *DEFAULT_METRICS, *(["auc"] if has_impressions else [])]
        self.metrics = [Metric.parse(name) for name in dict.fromkeys(names)]
        split_settings = settings.metric, settings.split, settings.seed
        key = compute_fingerprint(events, test, valid, *split_settings)
        self.cache = None if cache_directory is None else Checkpoints(cache_directory, key, False)
        self.results: dict[str, RunResult] = {}
        self._evaluate(fit_popularity(self.interactions))  # Raises if there is nothing to score.

    def warm_up(self, cell: Cell) -> None:
        """Run one step, so that an invalid cell fails early and no timing includes compilation."""
        runtime = replace(self.runtime, components=cell.parts)
        trainer = runtime.create_trainer(self.interactions, cell.settings)
        trainer.start_epoch(0)
        positives = to_device(trainer.train_edges[:1000], runtime.device)
        trainer.compute_gradients(positives, np.random.default_rng(0))

    def run_cell(self, cell: Cell) -> ResultRow:
        logger.info("Running %s with %s.", cell.encoder, cell.sampler)
        runs = [self._run_seed(cell, seed) for seed in self.validators]
        return self._aggregate_runs(cell.encoder, cell.sampler, runs)

    def run_for_same_time(self, cell: Cell, row: ResultRow, seconds: float) -> list[ResultRow]:
        """Rerun `cell` with the epochs that fill `seconds`, if `row` took much less time."""
        time_ratio = seconds / row.seconds
        epochs = round(time_ratio * row.hyperparameters["epochs"])
        if time_ratio <= MAX_TIME_RATIO or epochs <= cell.settings.epochs:
            return []
        cell = replace(cell, settings=cell.settings.with_overrides({"epochs": epochs}))
        return [self.run_cell(replace(cell, sampler=cell.sampler + SAME_TIME_SUFFIX))]

    def run_baselines(self) -> list[ResultRow]:
        def run_baseline(fit: Callable[..., DotProductRecommender], **parameters: Any) -> RunResult:
            start_time, recommender = time.perf_counter(), fit(self.interactions, **parameters)
            metadata = {"seconds": time.perf_counter() - start_time, "chosen": parameters}
            return metadata, self._evaluate(recommender)

        def run_als(seed: int) -> RunResult:
            l2, alpha = tune_als(self.validators[seed].feedback, self.validators[seed].score)
            return run_baseline(partial(fit_als, seed=seed), regularization=l2, alpha=alpha)

        logger.info("Running ALS.")
        seeds = list(self.validators)
        runs = {"ALS": [self._memoize(partial(run_als, seed), "tuned als", seed) for seed in seeds]}
        runs["most popular"] = [run_baseline(fit_popularity)] * len(seeds)
        if self.interactions.impressions.nnz:
            runs["click rate"] = [run_baseline(fit_click_rate)] * len(seeds)
        return [self._aggregate_runs(BASELINE, name, results) for name, results in runs.items()]

    def _run_seed(self, cell: Cell, seed: int) -> RunResult:
        """Each seed has its own validation split and search, so that their variance is measured."""
        runtime = replace(self.runtime, components=cell.parts)
        initial = cell.settings.with_overrides({"seed": seed})
        component_key = cell.parts.get_fingerprint_inputs()

        def run_search() -> RunResult:
            search = HyperparameterSearch(runtime, self.validators[seed], initial).run()
            curve = search.get_learning_curve() if seed == cell.settings.seed else []
            best_settings = search.get_best_settings().model_dump(mode="json")
            return {"settings": best_settings, "curve": curve}, {}

        search_result, _ = self._memoize(run_search, "own search", initial, *component_key)
        settings = Settings.from_mapping(search_result["settings"])
        if cell.ablation:
            settings = settings.with_overrides({"sampler": cell.ablation})

        def train_and_evaluate() -> RunResult:
            run = runtime.train(f"Seed {seed}", self.interactions, settings)
            trainer = runtime.create_trainer(self.interactions, settings)
            trainer.load_parameters(strip_prefix(run.arrays, "parameters/"))
            diagnostics = diagnose_sampler(trainer, self.held_out)
            index_factory = get_index_factory(runtime.device)
            recommender = DotProductRecommender(self.interactions, *run.embeddings, index_factory)
            return {"seconds": run.seconds, "diagnostics": diagnostics}, self._evaluate(recommender)

        metadata, values = self._memoize(train_and_evaluate, "run", settings, *component_key)
        epochs = settings.stop_at or settings.epochs
        chosen = {"l2": settings.l2, "learning_rate": settings.learning_rate, "epochs": epochs}
        curve = [] if cell.ablation else search_result["curve"]
        return metadata | {"chosen": chosen, "curve": curve}, values

    def _evaluate(self, recommender: DotProductRecommender) -> Arrays:
        values = evaluate_users(recommender, self.held_out, self.metrics)
        return {str(metric): values[metric] for metric in values}

    def _memoize(self, compute: Callable[[], RunResult], *key: object) -> RunResult:
        name = compute_fingerprint(*key)
        result = self.results.get(name) or (self.cache.load(name) if self.cache else None)
        if result is None:
            result = compute()
            if self.cache:
                self.cache.save(name, *result, time.monotonic())
        self.results[name] = result
        return result

    def _aggregate_runs(self, encoder: str, sampler: str, runs: list[RunResult]) -> ResultRow:
        metadata, values = zip(*runs, strict=True)

        def aggregate(key: str, average: Callable[[list[Any]], Any]) -> dict[str, Any]:
            names = metadata[0].get(key, ())
            return {name: average([run[key][name] for run in metadata]) for name in names}

        scores = {name: np.stack([run[name] for run in values]) for name in map(str, self.metrics)}
        seconds = float(np.median([run["seconds"] for run in metadata]))
        averages = aggregate("chosen", median_low), aggregate("diagnostics", fmean)
        return ResultRow(encoder, sampler, scores, seconds, *averages, metadata[0].get("curve", ()))
