"""Hyperparameter search for the embeddings on validation data.

`HyperparameterSearch` runs and records trials. A strategy is a function that proposes them.
"""

import logging
import math
from collections.abc import Callable
from functools import cached_property

from recns.config import samplers
from recns.config.settings import Settings
from recns.config.summary import Trial
from recns.data.events import Events
from recns.data.sampling import sample_dense_subgraph
from recns.errors import RecnsError
from recns.io.archive import strip_prefix
from recns.limits import NotEnoughMemoryError, check_memory
from recns.nn.embeddings import estimate_memory
from recns.nn.hardware.devices import use_device
from recns.nn.training.loop import VALIDATION_COUNT, DivergedError, Runtime, TrainedRun, Validate
from recns.nn.training.trainer import Trainer
from recns.training import forecast
from recns.training.forecast import Overrides, can_forecast, round_significant
from recns.training.validation import ValidationData, Validator

logger = logging.getLogger(__name__)

Searcher = Callable[["HyperparameterSearch"], None]
"""A search strategy."""
MAX_SEARCH_POSITIVES = 1_500_000
"""Above this number of positives, the forecast runs on a sample of the users."""
UNVALIDATED_L2 = 0.05
"""The minimum `l2` for a log that is too small to validate on, and therefore easy to overfit."""
TIMED_LOG_L2_VALUES = 0.01, 0.0005
LINE_SEARCH_STEPS = {"l2": (3, 5), "learning_rate": (2, 3)}
"""For each setting: the factor of one step, and the maximum step count."""
MIN_GAIN = 1.003
"""A trial replaces the best run only if its score is higher by this factor. Less is noise."""
MAX_EPOCH_DOUBLINGS, MIN_DOUBLING_GAIN = 2, 1.01


def search_hyperparameters(
    events: Events,
    valid: ValidationData,
    settings: Settings,
    runtime: Runtime,
    searcher: Searcher | None,
    has_clock: bool = False,
) -> tuple[Settings, "HyperparameterSearch | None"]:
    """Return the best settings, and the search unless there is no validation data.

    `has_clock` means that the embeddings will be one of several retrievers of a timed log.
    """
    split = "time" if has_clock and settings.split == "auto" else settings.split
    if isinstance(valid, float) and not searcher and can_forecast(settings):
        events = sample_dense_subgraph(events, MAX_SEARCH_POSITIVES, settings.seed)
    split_settings = settings.with_overrides({"split": split})
    validator = Validator.from_events(events, valid, split_settings, runtime.device)
    if validator is None:
        if searcher:
            raise RecnsError("Tuning needs validation data. Pass --valid, or use a larger log.")
        min_l2 = UNVALIDATED_L2 if valid is not None and "l2" in settings.search else 0
        return settings.with_overrides({"search": (), "l2": max(settings.l2, min_l2)}), None
    if not searcher and has_clock and settings.encoder.name == "lightgcn":
        searcher = search_timed_log
    search = HyperparameterSearch(runtime, validator, settings).run(searcher)
    return search.get_best_settings(), search


class HyperparameterSearch:
    """Runs and records trials. `settings` holds the best settings so far."""

    def __init__(self, runtime: Runtime, validator: Validator, settings: Settings) -> None:
        self.runtime, self.validator, self.settings = runtime, validator, settings
        self.trials: list[Trial] = []

    def run(self, searcher: Searcher | None = None) -> "HyperparameterSearch":
        (searcher or search_preset)(self)
        return self

    @cached_property
    def best_run(self) -> TrainedRun:
        """The run of `settings`. The first access trains it."""
        return self._drop_unused_arrays(self.run_trial(self.settings, {}))

    def run_trial(
        self,
        base: Settings,
        overrides: Overrides,
        validate: Validate | None = None,
        previous_run: TrainedRun | None = None,
    ) -> TrainedRun:
        """Train `base` with `overrides`, warm-started from `previous_run`, and record the score."""

        def warm_start(trainer: Trainer) -> None:
            if previous_run is not None:
                trainer.load_parameters(strip_prefix(previous_run.arrays, "parameters/"))
                previous_run.arrays.clear()

        title, settings = f"Trial {len(self.trials) + 1}", base.with_overrides(overrides)
        validate = validate or self.validator
        run = self.runtime.train(title, self.validator.feedback, settings, validate, warm_start)
        self.trials.append(Trial(changes=overrides, score=run.score))
        description = "".join(f", {name} = {value}" for name, value in overrides.items())
        description += ", warm-started from the previous trial" if previous_run else ""
        logger.info("%s%s: %s %.4f", title, description, settings.metric, run.score)
        return run

    def try_overrides(
        self, overrides: Overrides, base: Settings | None = None, validate: Validate | None = None
    ) -> float:
        """Run a trial, keep it if it is the best, and return its score (0 if it failed)."""
        base, threshold = base or self.settings, self.best_run.score * MIN_GAIN
        settings = base.with_overrides(overrides)
        is_single_process = self.runtime.process_group.size == 1
        try:
            if is_single_process:  # Workers could disagree on the result, and desynchronize.
                check_memory(estimate_memory(self.validator.feedback, settings, 1), "A trial", "")
            with use_device(self.runtime.device):
                run = self.run_trial(base, overrides, validate)
        except (DivergedError, NotEnoughMemoryError) as error:
            if isinstance(error, NotEnoughMemoryError) and not is_single_process:
                raise
            return 0
        if run.score > threshold:
            self.settings, self.best_run = settings, self._drop_unused_arrays(run)
        return run.score

    def get_learning_curve(self) -> list[tuple[int, float | None]]:
        """Return the validation score of the best settings by epoch."""
        has_checks = self.settings.patience > 0
        overrides = {"patience": VALIDATION_COUNT}
        run = self.best_run if has_checks else self.run_trial(self.settings, overrides)
        return [(check.epoch, check.score) for check in run.validated_epochs]

    def get_best_settings(self) -> Settings:
        """Return the best settings, for a run without validation."""
        last_epoch = (
            self.best_run.best_epoch.epoch if self.settings.patience else self.settings.stop_at
        )
        stop_at = last_epoch if last_epoch and last_epoch < self.settings.epochs else None
        return self.settings.with_overrides({"search": (), "stop_at": stop_at})

    def _drop_unused_arrays(self, run: TrainedRun) -> TrainedRun:
        if self.validator.is_internal_split:  # The model comes from another run, on all events.
            run.arrays = {name: run.arrays[name] for name in ("users", "items")}
        return run


def search_preset(search: HyperparameterSearch) -> None:
    """Search the names in `settings.search`: by forecast if possible, else by coordinate search."""
    settings, searched_settings = search.settings, search.settings.search
    variants = _get_sampler_variants(settings, search.validator)
    if can_forecast(settings):
        search.settings = forecast.forecast_settings(search.run_trial, settings, variants)
    else:
        if "l2" in searched_settings:
            _search_coordinate(search, "l2")
        for overrides in variants:
            search.try_overrides(overrides)
    if "learning_rate" in searched_settings:
        _search_coordinate(search, "learning_rate")
    if "epochs" in searched_settings and not can_forecast(settings):
        _double_epochs(search)


def search_timed_log(search: HyperparameterSearch) -> None:
    """Halve `epochs`, and try two values of `l2`.

    On a timed log the count-based retrievers contribute most of the score. Longer runs gained
    nothing, and a full search makes the embeddings reproduce the popularity ranking.
    """
    searched_settings, (high_l2, low_l2) = search.settings.search, TIMED_LOG_L2_VALUES
    remaining = [name for name in searched_settings if name not in ("l2", "epochs", "regions")]
    fixed = {"l2": high_l2, "epochs": math.ceil(search.settings.epochs / 2)}
    overrides: Overrides = {name: fixed[name] for name in fixed if name in searched_settings}
    search.settings = search.settings.with_overrides({"search": remaining, **overrides})
    search_preset(search)
    if "l2" in searched_settings:
        search.try_overrides({"l2": low_l2})


def _search_coordinate(search: HyperparameterSearch, name: str) -> None:
    """Lower the setting `name` while the score improves. If the first step fails, raise it."""
    (factor, max_steps), initial = LINE_SEARCH_STEPS[name], search.settings
    for multiplier in (1 / factor, factor):
        for _ in range(max_steps):
            previous = search.settings
            search.try_overrides({name: round_significant(getattr(previous, name) * multiplier)})
            if search.settings is previous:
                break
        if search.settings is not initial:
            return


def _double_epochs(search: HyperparameterSearch) -> None:
    for _ in range(MAX_EPOCH_DOUBLINGS):
        previous_score, settings = search.best_run.score, search.settings
        l2 = {"l2": 2 * settings.l2} if "l2" in settings.search else {}  # Longer runs overfit more.
        search.try_overrides({"epochs": 2 * settings.epochs, **l2})
        if search.best_run.score < previous_score * MIN_DOUBLING_GAIN:
            break


def _get_sampler_variants(settings: Settings, validator: Validator) -> list[Overrides]:
    """Return the searched variants of the RecNS sampler that make a difference on this data."""
    sampler, variants = settings.sampler, list[Overrides]()
    if isinstance(sampler, samplers.RecNS):
        if "regions" in settings.search:
            variants.append(forecast.MOSTLY_UNIFORM_SAMPLING)
        if "exposure" in settings.search and validator.feedback.impressions.nnz:
            toggled = {"sampler.exposure": not sampler.exposure}
            variants.append({"sampler.weak_positives": 0} if sampler.weak_positives else toggled)
    return variants
