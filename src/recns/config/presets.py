"""Presets, and the merging of a user's overrides into them."""

import os
import tomllib
from pathlib import Path
from typing import Any

from recns.config.base import COMPONENTS
from recns.config.samplers import RecNS
from recns.config.settings import Settings, merge_overrides
from recns.errors import RecnsError, format_values

Overrides = dict[str, Any]
ConfigPath = str | os.PathLike[str] | None

PRESETS: dict[str, Overrides] = {
    "default": {
        "encoder": "lightgcn",
        "sampler": "recns",
        "loss": "softmax",
        "epochs": 12,
        "learning_rate": 0.2,
        "momentum": 0.6,
        "hide_batch": True,
        "second_stage": True,
        "patience": 0,  # stopping early would hide a wrong l2 from the search
        "search": ["l2", "regions", "exposure", "epochs"],
    },
    "paper": {
        "encoder": "lightgcn",
        "sampler": "recns",
        "loss": "hinge",
        "learning_rate": 0.02,
        "l2": 3e-3,
    },
    "lightgcn": {
        "encoder": "lightgcn",
        "sampler": "uniform",
        "loss": "bpr",
        "epochs": 600,
        "learning_rate": 0.04,
        "l2": 1e-4,
        "patience": 10,  # the score has a long plateau, and rises again as the rate falls
    },
}

# Defaults by (preset, component name). They override the preset, and the user overrides them.
COMPONENT_DEFAULTS: dict[tuple[str, str], Overrides] = {
    ("default", "lightgcn"): {"encoder.layer_zero": False},
    ("default", "recns"): {
        "sampler": {"selection": "weighted", "negatives": 32, "exposure": False},
        # Impressions come from a system that predicts relevance, so they are weak positives.
        "sampler.weak_positives": 1,
        "sampler.weak_margin": 3,
        # Without uniform negatives nothing pushes distant items down, and a log of separate
        # communities gets recommendations from the wrong one.
        "sampler.shares.catalogue": 1,
    },
    ("default", "softmax"): {"loss.margin": 2},
    ("default", "hinge"): {"loss.margin": 2},
    ("default", "uniform"): {"sampler.negatives": 32},
    ("default", "popularity"): {"sampler.negatives": 32},
    ("default", "ahns"): {"sampler.beta": 20},  # scores here are ten times the authors'
    ("default", "mf"): {"learning_rate": 0.05, "l2": 0.1},
    ("default", "ngcf"): {"learning_rate": 0.02, "l2": 0.1},
    ("default", "pinsage"): {"learning_rate": 0.05, "l2": 1e-3},
    ("default", "graphsage"): {"learning_rate": 0.05, "l2": 1e-3},
    ("paper", "ngcf"): {
        "encoder": {"scale": 0.25, "init_scale": 0.02},
        "learning_rate": 0.005,
        "l2": 0.03,
    },
    ("paper", "pinsage"): {"encoder.scale": 0.25, "l2": 0.03},
    ("paper", "graphsage"): {"encoder.scale": 0.25, "l2": 0.03},
    ("paper", "uniform"): {"sampler.negatives": 15},
    ("paper", "popularity"): {"sampler.negatives": 15},
}

# The setting that each search would overwrite.
SEARCH_KEYS = {"regions": "sampler.shares", "exposure": "sampler.weak_positives"}


def resolve_settings(choices: Overrides, config: ConfigPath = None) -> Settings:
    """Merge the preset, its component defaults, the `config` file and `choices`, in that order."""
    explicit_keys, file_overrides = get_explicit_keys(choices, config), read_config(config)
    if "epochs" in choices:  # the file's stop_at belongs to a run with other epochs
        file_overrides.pop("stop_at", None)
    overrides = merge_overrides(file_overrides, choices)
    preset = overrides.setdefault("preset", "default")
    if not isinstance(preset, str) or preset not in PRESETS:
        raise RecnsError(f"Unknown preset {preset!r}. Choose from {format_values(PRESETS)}.")
    base = merge_overrides({}, PRESETS[preset])
    for component in COMPONENTS:
        if isinstance(selected := overrides.get(component), dict) and "name" in selected:
            base = merge_overrides(base, {component: str(selected["name"])})
        base = merge_overrides(base, COMPONENT_DEFAULTS.get((preset, base[component]["name"]), {}))
    settings = Settings.from_mapping(merge_overrides(base, overrides))
    _check_unused_settings(settings, file_overrides)
    _check_unused_settings(settings, merge_overrides({}, choices))
    if "search" in explicit_keys:
        return settings
    if settings.second_stage and "learning_rate" in explicit_keys:
        explicit_keys.add("epochs")  # the search over epochs also lowers learning_rate
    search = (name for name in settings.search if SEARCH_KEYS.get(name, name) not in explicit_keys)
    return settings.model_copy(update={"search": tuple(search)})


def _check_unused_settings(settings: Settings, overrides: Overrides) -> None:
    """Reject overrides that have no effect, unless they list every setting, as `to_toml` does."""
    fields = Settings.model_fields
    if all(name in overrides or fields[name].default is None for name in fields):
        return
    if isinstance(settings.sampler, RecNS):
        for name, condition in settings.sampler.find_unused_settings().items():
            if isinstance(keys := overrides.get("sampler"), dict) and name in keys:
                raise RecnsError(
                    f"sampler.{name} has no effect here. Leave it out, or set sampler.{condition}."
                )
    elif "search" in overrides and (names := SEARCH_KEYS.keys() & settings.search):
        raise RecnsError(f"Only the recns sampler can search {min(names)!r}. Leave it out.")


def get_explicit_keys(choices: Overrides, config: ConfigPath) -> set[str]:
    """Return the keys that the user set, such as `l2` and `sampler.alpha`. None is searched."""
    overrides = merge_overrides(read_config(config), choices)
    tables = {name: value for name, value in overrides.items() if isinstance(value, dict)}
    return {*overrides, *(f"{name}.{key}" for name, table in tables.items() for key in table)}


def read_config(path: ConfigPath) -> Overrides:
    if path is None:
        return {}
    try:
        return merge_overrides({}, tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise RecnsError(f"Cannot read the settings in {path}: {error}.") from None
