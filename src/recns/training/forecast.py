"""The default search strategy: extrapolates the settings of a full run from short trials.

One model is trained in rounds that each double its epochs. If the score plateaus early, the model
overfits and `l2` is searched. If the score keeps rising, the model underfits and gets more epochs.
"""

import math
from collections.abc import Callable
from operator import ge
from typing import Any

from recns.config.settings import Settings
from recns.nn.training.loop import TrainedRun

Overrides = dict[str, Any]
RunTrial = Callable[..., TrainedRun]

MAX_UNIFORM_RATIO = 7
"""Uniform negatives for each negative from the region."""
MOSTLY_UNIFORM_SAMPLING: Overrides = {"sampler.shares.catalogue": MAX_UNIFORM_RATIO}
UNDERFITTING_GAINS, UNDERFITTING_L2_FACTOR = (1.04, 1.02), 1 / 8
"""The minimum score ratios of the first two rounds of an underfitting model; its factor of `l2`."""
EPOCH_DOUBLING_GAINS = 1.025, 1.1
"""Without a ranker: `epochs` doubles for each of these that the last round's gain reaches."""
LONG_RUN_MIN_GAIN, LONG_RUN_RATE_FACTOR = 1.08, 0.55
"""With a ranker: the gain at which `epochs` doubles, and the factor of `learning_rate` then."""
L2_STEP_FACTOR, MAX_L2_STEPS = 3, 5
MIN_SHORT_TRIAL_GAIN = 1.015
"""Short trials are noisy, so a lower `l2` or another sampler must reach this score ratio."""
FULL_RUN_L2_FACTOR = 1.5
"""The optimal `l2` of a full run over that of a run with half the epochs."""


def can_forecast(settings: Settings) -> bool:
    """The constants of this module were measured with this preset and encoder only."""
    return (settings.preset, settings.encoder.name) == ("default", "lightgcn")


def round_significant(value: float) -> float:
    """Round to two significant digits, the resolution of validation."""
    return float(f"{value:.2g}")


def forecast_settings(
    run_trial: RunTrial, settings: Settings, sampler_variants: list[Overrides]
) -> Settings:
    base = settings.with_overrides({"patience": 0, "stop_at": None})
    scores: dict[Settings, float] = {}

    def get_score(overrides: Overrides) -> float:
        if (key := base.with_overrides(overrides)) not in scores:
            scores[key] = run_trial(base, overrides).score
        return scores[key]

    gains = _measure_gains(run_trial, base) if {"l2", "epochs"} & set(settings.search) else []
    searches_l2, chosen = "l2" in settings.search, Overrides()
    trial: Overrides = {"epochs": math.ceil(settings.epochs / 2)}
    if gains and _is_underfitting(gains):
        trial = {"epochs": math.ceil(settings.epochs / 4), **_reduce_l2(settings)}
        chosen = _reduce_l2(settings) | _extend_training(settings, gains)
    elif gains:
        # The earlier the plateau, the higher the initial l2.
        l2 = settings.l2 * L2_STEP_FACTOR ** (3 - len(gains)) if searches_l2 else settings.l2
        trial["l2"], uniform = round_significant(l2), MOSTLY_UNIFORM_SAMPLING
        # Region sampling trades bias for faster convergence, which an overfitting model has.
        if uniform in sampler_variants and (
            get_score(trial) <= get_score(trial | uniform) * MIN_SHORT_TRIAL_GAIN
        ):
            chosen |= uniform
        if searches_l2:
            best_l2, peak_l2 = _search_l2(lambda value: get_score(trial | value | chosen), l2)
            trial |= {"l2": round_significant(best_l2), **chosen}
            chosen["l2"] = round_significant(peak_l2 * FULL_RUN_L2_FACTOR)
    for variant in sampler_variants:
        is_decided = gains and variant == MOSTLY_UNIFORM_SAMPLING
        if not is_decided and get_score(trial | variant) > get_score(trial) * MIN_SHORT_TRIAL_GAIN:
            trial, chosen = trial | variant, chosen | variant
    return settings.with_overrides(chosen)


def _is_underfitting(gains: list[float]) -> bool:
    return all(map(ge, gains, UNDERFITTING_GAINS))


def _reduce_l2(settings: Settings) -> Overrides:
    l2 = round_significant(settings.l2 * UNDERFITTING_L2_FACTOR)
    return {"l2": l2} if "l2" in settings.search else {}


def _measure_gains(run_trial: RunTrial, base: Settings) -> list[float]:
    """Return the score ratios on reaching 1/2, 1 and 2 times `epochs`, up to the first plateau."""
    rounds: list[Overrides] = [{"epochs": math.ceil(base.epochs / 4)}]
    rounds.append({"epochs": math.ceil(base.epochs / 2), **_reduce_l2(base)})
    if "epochs" in base.search and not base.second_stage:
        rounds.append({"epochs": base.epochs, **_reduce_l2(base)})
    run, gains = run_trial(base, rounds[0]), list[float]()
    for round_number, overrides in enumerate(rounds, start=1):
        reseeded = base.with_overrides({"seed": (base.seed + round_number) % 2**63})
        previous_score, run = run.score, run_trial(reseeded, overrides, previous_run=run)
        gains.append(run.score / previous_score if previous_score else 1)
        if not _is_underfitting(gains):
            break
    return gains


def _extend_training(settings: Settings, gains: list[float]) -> Overrides:
    """With a ranker the first run is extended too, or the ranker would fit weaker embeddings."""
    if "epochs" not in settings.search or (settings.second_stage and gains[1] < LONG_RUN_MIN_GAIN):
        return {}
    if not settings.second_stage:
        doubling_count = sum(gains[2] >= gain for gain in EPOCH_DOUBLING_GAINS)
        return {"epochs": settings.epochs * 2**doubling_count}
    rate = round_significant(settings.learning_rate * LONG_RUN_RATE_FACTOR)
    last_epochs = settings.last_epochs or settings.epochs
    return {"epochs": 2 * settings.epochs, "learning_rate": rate, "last_epochs": last_epochs}


def _search_l2(get_score: Callable[[Overrides], float], initial_l2: float) -> tuple[float, float]:
    """Return the best `l2` tried, and the peak of the parabola in ln l2 through its neighbours.

    Only one step down is tried: a short trial hardly shows that `l2` is too low.
    """

    def score_step(step: int) -> float:
        return get_score({"l2": round_significant(initial_l2 * L2_STEP_FACTOR**step)})

    best_step, offset = 0, 0.0
    while best_step < MAX_L2_STEPS and score_step(best_step) < score_step(best_step + 1):
        best_step += 1
    if best_step == 0 and score_step(-1) > score_step(0) * MIN_SHORT_TRIAL_GAIN:
        best_step = -1
    else:
        lower, middle, upper = (score_step(best_step + delta) for delta in (-1, 0, 1))
        if (curvature := 2 * middle - upper - lower) > 0:
            offset = min(max((upper - lower) / (2 * curvature), -0.5), 0.5)
    peak_l2 = initial_l2 * L2_STEP_FACTOR ** (best_step + offset)
    return initial_l2 * L2_STEP_FACTOR**best_step, peak_l2
