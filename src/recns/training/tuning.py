"""The search strategy of `tune`: Optuna, starting from the result of the preset's search."""

import logging
import time
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from recns.config.presets import get_explicit_keys, resolve_settings
from recns.config.settings import Settings
from recns.data.events import Events
from recns.data.item_table import ItemTable
from recns.errors import RecnsError
from recns.io import PathLike, create_directory
from recns.kernels import Floats
from recns.model.state import ModelState
from recns.nn.training.checkpoints import Checkpoints, compute_fingerprint
from recns.nn.training.loop import VALIDATION_COUNT, Runtime
from recns.training.fit import fit_model
from recns.training.forecast import MAX_UNIFORM_RATIO, Overrides, round_significant
from recns.training.hyperparameter_search import HyperparameterSearch, search_preset
from recns.training.validation import ValidationData

logger = logging.getLogger(__name__)

MAX_DIMENSIONS = 1024
FIRST_TRIAL = {"dimensions": 4, "epochs": 1, "l2": 1, "learning_rate": 0.7, "margin": 0}
"""More dimensions nearly always help, but are too expensive for a default."""


def tune(
    events: Events,
    item_table: ItemTable,
    valid: ValidationData,
    overrides: dict[str, Any],
    config: PathLike | None,
    minutes: float,
    study_directory: PathLike | None,
    runtime: Runtime,
) -> ModelState:
    if not 0 < minutes < 1e6:
        raise RecnsError(f"minutes must be above 0 and below 1,000,000, not {minutes}.")
    deadline, settings = time.monotonic() + 60 * minutes, resolve_settings(overrides, config)
    key = compute_fingerprint(events, valid, settings, *runtime.components.get_fingerprint_inputs())

    def search_with_optuna(search: HyperparameterSearch) -> None:
        journal_path = None
        if study_directory is not None:  # Only the preset's trials are checkpointed.
            checkpoints = Checkpoints(study_directory, key, must_match=False)
            search.runtime = replace(runtime, checkpoints=checkpoints)
            journal_path = create_directory(study_directory) / f"{key}.journal"
        search_preset(search)
        search.runtime = runtime
        study = _open_study(journal_path, settings.seed)
        _optimize_study(study, search, get_explicit_keys(overrides, config), deadline)

    return fit_model(events, item_table, valid, settings, runtime, search_with_optuna)


def _optimize_study(
    study: optuna.Study, search: HyperparameterSearch, fixed_keys: set[str], deadline: float
) -> None:
    base = search.settings

    def score_trial(trial: optuna.Trial) -> float:
        steps = count(1)

        def validate(user_embeddings: Floats, item_embeddings: Floats) -> float:
            score = search.validator(user_embeddings, item_embeddings)
            trial.report(score, next(steps))
            if trial.should_prune() or time.monotonic() > deadline:
                raise optuna.TrialPruned
            return score

        overrides = _suggest_overrides(trial, base, fixed_keys) | {"patience": VALIDATION_COUNT}
        trial.set_user_attr("changes", overrides)
        return search.try_overrides(overrides, base, validate)

    completed_trials = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    if completed_trials and study.best_value > search.best_run.score:
        search.try_overrides(study.best_trial.user_attrs["changes"], base)
    if not study.trials:
        uniform_ratio = base.model_dump()["sampler"].get("shares", {}).get("catalogue", 0)
        layer_count = getattr(base.encoder, "layers", 3)
        study.enqueue_trial(FIRST_TRIAL | {"layers": layer_count, "catalogue": uniform_ratio})
    if (remaining_seconds := deadline - time.monotonic()) > 0:
        study.optimize(score_trial, timeout=remaining_seconds)
    logger.info("The study has %d trials.", len(study.trials))


def _open_study(journal_path: Path | None, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = None
    if journal_path is not None:
        lock = JournalFileOpenLock(str(journal_path))
        storage = JournalStorage(JournalFileBackend(str(journal_path), lock))
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=VALIDATION_COUNT // 2)
    study = optuna.create_study(
        storage=storage,
        study_name="recns",
        direction="maximize",
        load_if_exists=True,
        pruner=pruner,
    )
    sampler_seed = (seed + len(study.trials)) % 2**32  # A resumed study must not repeat its trials.
    study.sampler = optuna.samplers.TPESampler(seed=sampler_seed, n_startup_trials=5)
    return study


def _suggest_overrides(trial: optuna.Trial, base: Settings, fixed_keys: set[str]) -> Overrides:
    """Most parameters of the study are factors of the values in `base`."""
    dimensions = base.encoder.dimensions * trial.suggest_int("dimensions", 1, 4)
    overrides: Overrides = {"encoder.dimensions": min(MAX_DIMENSIONS, dimensions)}
    overrides["epochs"] = base.epochs * trial.suggest_int("epochs", 1, 3)
    for name, low, high in (("l2", 0.3, 6), ("learning_rate", 0.3, 1.5)):
        overrides[name] = getattr(base, name) * trial.suggest_float(name, low, high, log=True)
    if (layers := getattr(base.encoder, "layers", None)) is not None:
        overrides["encoder.layers"] = trial.suggest_int("layers", min(2, layers), max(4, layers))
    if hasattr(base.loss, "margin"):
        overrides["loss.margin"] = base.loss.margin * 2 ** trial.suggest_float("margin", -1, 1.5)
    if base.sampler.name == "recns" and "sampler.shares" not in fixed_keys:
        uniform_ratio = trial.suggest_float("catalogue", 0, MAX_UNIFORM_RATIO)
        overrides["sampler.shares.catalogue"] = uniform_ratio
    return {
        name: round_significant(value) if isinstance(value, float) else value
        for name, value in overrides.items()
        if name not in fixed_keys
    }
