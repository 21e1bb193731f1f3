"""The search strategies, with a fake runtime whose score is a known function of the settings."""

import math
from types import SimpleNamespace

import pytest

from recns.config.presets import resolve_settings
from recns.config.summary import Epoch
from recns.data.interactions import InteractionMatrix
from recns.nn.hardware.devices import CPU
from recns.nn.hardware.workers import SINGLE_PROCESS
from recns.nn.training.loop import DivergedError, TrainedRun
from recns.training.hyperparameter_search import HyperparameterSearch, search_timed_log


@pytest.fixture(scope="module")
def run_search(shop):
    interactions = InteractionMatrix.from_events(shop[0].select(shop[0].clicked))
    validator = SimpleNamespace(feedback=interactions, is_internal_split=False)

    def run(get_score, uniform_factor=1, searcher=None, **overrides):
        """Return the best settings and each trial's epochs. `get_score` takes (epochs, l2)."""
        trial_epochs = []

        def train(title, interactions, settings, validate, warm_start):
            parameters = {"epochs": 0}
            warm_start(SimpleNamespace(load_parameters=parameters.update))
            total_epochs = parameters["epochs"] + settings.epochs
            trial_epochs.append(settings.epochs)
            factor = uniform_factor if settings.sampler.shares.catalogue > 1 else 1
            score = get_score(total_epochs, settings.l2) * factor
            epoch = Epoch(epoch=settings.epochs, loss=0, score=score)
            return TrainedRun([epoch], {"parameters/epochs": total_epochs})

        runtime = SimpleNamespace(train=train, device=CPU, process_group=SINGLE_PROCESS)
        search = HyperparameterSearch(runtime, validator, resolve_settings(overrides))
        return search.run(searcher).get_best_settings(), trial_epochs

    return run


def create_parabola(peak_l2):
    return lambda epochs, l2: 1 - math.log(l2 / peak_l2) ** 2 / 30


@pytest.mark.parametrize("peak_l2", [0.006, 0.02, 0.04])
def test_overfitting_interpolates_l2_between_trials(run_search, peak_l2):
    settings, trial_epochs = run_search(create_parabola(peak_l2))
    assert (settings.l2, settings.epochs) == (pytest.approx(1.5 * peak_l2, rel=0.05), 12)
    assert sum(trial_epochs) <= 30


@pytest.mark.parametrize(("last_gain", "expected_epochs"), [(1.01, 12), (1.05, 24), (1.2, 48)])
def test_underfitting_raises_epochs_and_lowers_l2(run_search, last_gain, expected_epochs):
    curve = {3: 0.1, 6: 0.12, 12: 0.13, 24: 0.13 * last_gain}
    settings, trial_epochs = run_search(lambda epochs, l2: curve[epochs], second_stage=False)
    assert (settings.epochs, settings.l2, trial_epochs) == (expected_epochs, 0.00013, [3, 3, 6, 12])


@pytest.mark.parametrize(("gain", "expected"), [(1.05, (12, None)), (1.1, (24, 12))])
def test_last_round_is_skipped_with_a_ranker(run_search, gain, expected):
    curve = {3: 0.1, 6: 0.12, 12: 0.12 * gain}
    settings, trial_epochs = run_search(lambda epochs, l2: curve[epochs])
    assert ((settings.epochs, settings.last_epochs), trial_epochs) == (expected, [3, 3, 6])


@pytest.mark.parametrize(("uniform_factor", "expected_ratio"), [(1.03, 7), (0.99, 7), (0.97, 1)])
def test_overfitting_keeps_the_region_only_for_a_gain(run_search, uniform_factor, expected_ratio):
    settings, _ = run_search(create_parabola(0.02), uniform_factor)
    assert settings.sampler.shares.catalogue == expected_ratio
    assert settings.l2 == pytest.approx(0.03, rel=0.05)


def test_slow_gains_count_as_underfitting_and_keep_the_region(run_search):
    settings, trial_epochs = run_search(
        lambda epochs, l2: {3: 0.1, 6: 0.11, 12: 0.113}[epochs], 1.5
    )
    assert (settings.l2, settings.sampler.shares.catalogue, sum(trial_epochs)) == (0.00013, 1, 12)


def test_forecast_lowers_l2_by_one_step_at_most(run_search):
    settings, _ = run_search(lambda epochs, l2: 0.8 if l2 > 0.02 else 1 - math.log(l2) / 20)
    assert settings.l2 == 0.0045


def test_explicit_settings_are_kept_and_cost_no_trial(run_search):
    overrides = {"l2": 0.5, "epochs": 7, "sampler": {"shares": {"distant": 0}}}
    settings, trial_epochs = run_search(lambda epochs, l2: epochs, **overrides)
    assert (settings.l2, settings.epochs, trial_epochs) == (0.5, 7, [])
    assert run_search(lambda epochs, l2: epochs, l2=0.5)[0].l2 == 0.5
    assert run_search(lambda epochs, l2: epochs, epochs=7)[0].epochs == 7


def test_zero_scores_keep_the_default_epochs(run_search):
    assert run_search(lambda epochs, l2: 0.0)[0].epochs == 12


@pytest.mark.parametrize("peak_l2", [0.001, 0.081])
def test_coordinate_search_moves_in_either_direction(run_search, peak_l2):
    settings, _ = run_search(create_parabola(peak_l2), encoder="mf", l2=0.009, search=["l2"])
    assert settings.l2 == peak_l2


@pytest.mark.parametrize(("saturation_epochs", "expected_epochs"), [(5, 5), (10, 10), (99, 20)])
def test_epochs_double_while_the_score_rises(run_search, saturation_epochs, expected_epochs):
    overrides = {"encoder": "mf", "epochs": 5, "search": ["epochs"]}
    settings, _ = run_search(lambda epochs, l2: min(epochs, saturation_epochs), **overrides)
    assert settings.epochs == expected_epochs


def test_diverged_trial_is_skipped(run_search):
    def get_score(epochs, l2):
        if l2 < 0.009:
            raise DivergedError("Training diverged.")
        return min(l2, 0.027)

    assert run_search(get_score, encoder="mf", l2=0.009, search=["l2"])[0].l2 == 0.027


@pytest.mark.parametrize("peak_l2", [0.01, 0.0005])
def test_timed_log_tries_two_l2_values_at_half_the_epochs(run_search, peak_l2):
    settings, trial_epochs = run_search(create_parabola(peak_l2), searcher=search_timed_log)
    assert (settings.l2, settings.epochs, trial_epochs) == (peak_l2, 6, [6, 6])
