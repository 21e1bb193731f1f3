import pytest

import recns
from recns.config.presets import resolve_settings


def test_overrides_take_precedence_over_the_file_and_the_preset(tmp_path):
    (tmp_path / "s.toml").write_text(
        "\ufeffl2 = 0.5\nepochs = 3\nstop_at = 2\n[sampler]\nalpha = 0.2\n", encoding="utf-8"
    )
    settings = resolve_settings(
        {"epochs": 7, "sampler": "recns", "sampler.hops": 5}, tmp_path / "s.toml"
    )
    assert (settings.l2, settings.epochs, settings.sampler.alpha, settings.sampler.hops) == (
        0.5,
        7,
        0.2,
        5,
    )
    assert (settings.sampler.negatives, settings.search) == (32, ("regions", "exposure"))
    assert settings.stop_at is None
    paper = resolve_settings({"preset": "paper"})
    assert (paper.sampler.candidates, paper.sampler.negatives, paper.loss.margin) == (20, 15, 0.1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epoch": 3}, "no setting 'epoch'"),
        ({"sampler": "uniform", "sampler.alpha": 0.3}, "no setting 'sampler.alpha' of 'uniform'"),
        ({"sampler.alpha": 2}, "sampler.alpha"),
        ({"sampler.hops": 4}, "3, 5 or 7"),
        ({"sampler": "nope"}, "'recns', 'uniform'"),
        ({"sampler": 3}, "sampler"),
        ({"preset": "best"}, "Unknown preset"),
        ({"metric": "coverage@5"}, "cannot guide"),
        ({"learning_rate": float("nan")}, "finite"),
    ],
)
def test_invalid_overrides_are_rejected(overrides, message):
    with pytest.raises(recns.RecnsError, match=message):
        resolve_settings(overrides)
