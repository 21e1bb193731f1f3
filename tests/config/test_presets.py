import tomllib

import pytest

from recns import RecnsError
from recns.config.presets import PRESETS, resolve_settings


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("choices", [{}, {"sampler": "uniform", "encoder": "ngcf"}, {"l2": 0.5}])
def test_to_toml_round_trips(tmp_path, preset, choices):
    expected = resolve_settings({"preset": preset, **choices})
    (path := tmp_path / "settings.toml").write_text(expected.to_toml())
    assert resolve_settings({}, path) == expected
    assert resolve_settings(tomllib.loads(expected.to_toml())) == expected


def test_unused_override_of_a_complete_file_is_rejected(tmp_path):
    (path := tmp_path / "settings.toml").write_text(resolve_settings({}).to_toml())
    with pytest.raises(RecnsError, match="band has no effect"):
        resolve_settings({"sampler.band": (0.2, 0.3)}, path)
