import optuna
import pytest

import recns
from recns.training.hyperparameter_search import MIN_GAIN


@pytest.mark.slow
def test_tune_resumes_and_its_settings_reproduce_the_model(cli, files, tmp_path, monkeypatch):
    optimize = optuna.Study.optimize
    monkeypatch.setattr(
        optuna.Study, "optimize", lambda study, objective, timeout: optimize(study, objective, 2)
    )
    tuned_path, retrained_path = tmp_path / "tuned", tmp_path / "retrained"
    flags = "--epochs", 2, "--set", "steps=4", "--set", "encoder.layers=2"
    assert "has 2 trials" in cli("tune", files.train, "--out", tuned_path, *flags).err
    result = cli("tune", files.train, "--out", tuned_path, *flags, "--json")
    assert "has 4 trials" in result.err
    settings, trials = result.json["settings"], result.json["validation"]["trials"]
    assert (settings["epochs"], settings["encoder"]["layers"]) == (2, 2)

    # All trials are scored on the same validation events, unlike the scores of the report.
    study_trials = [trial for trial in trials if "patience" in trial["changes"]]
    (selected,) = (
        trial
        for trial in study_trials
        if all(trial["changes"][name] == settings[name] for name in ("l2", "learning_rate"))
    )
    assert selected["score"] * MIN_GAIN >= max(trial["score"] for trial in study_trials)

    flags = "--config", f"{tuned_path}.toml", "--valid", "none"
    cli("train", files.train, "--out", retrained_path, *flags)
    expected = recns.load(tuned_path).recommend("shopper-1")
    assert recns.load(retrained_path).recommend("shopper-1").equals(expected)
