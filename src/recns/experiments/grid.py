"""The cells of a comparison. Each starts from the same preset, with `second_stage` off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from recns.config.experiments import COMPARE_SAMPLERS
from recns.config.presets import get_explicit_keys, resolve_settings
from recns.config.settings import Settings, merge_overrides
from recns.errors import RecnsError
from recns.io import PathLike
from recns.nn.components import CustomComponents
from recns.training.forecast import Overrides, can_forecast

# At 3 hops the adjacent region holds only the user's positives, so it is tested at 5.
ABLATIONS: dict[str, Overrides] = {
    "distant region": {"shares": {"intermediate": 0, "distant": 1}, "hops": 3},
    "whole catalogue": {"shares": {"intermediate": 0, "catalogue": 1}, "hops": 3},
    "adjacent region, 5 hops": {"shares": {"intermediate": 0, "adjacent": 1}, "hops": 5},
    "intermediate region, 5 hops": {"shares": {"intermediate": 1}, "hops": 5},
    "bounded region, 10%": {"bound": 0.1},
    "region alone": {"selection": "off", "exposure": False},
    "positive-assisted alone": {"exposure": False},
    "exposure-augmented alone": {"selection": "off"},
    "rank band": {"selection": "band"},
    "one averaged negative": {"merge": "mean"},
    **{f"alpha = {alpha}": {"alpha": alpha} for alpha in (0, 1, "random")},
    **{f"M = {candidates}": {"candidates": candidates} for candidates in (10, 40)},
    **{f"k = {negatives}": {"negatives": negatives} for negatives in (5, 25)},
}


@dataclass(frozen=True)
class Cell:
    encoder: str
    sampler: str
    settings: Settings
    parts: CustomComponents
    ablation: Overrides | None = None
    """Sampler settings that override the result of the search for full RecNS."""


def build_cells(
    samplers: Sequence[Any] | str | None,
    encoders: Sequence[Any] | str | None,
    ablation: bool,
    overrides: Overrides,
    config: PathLike | None,
) -> list[Cell]:
    """Return the cells grouped by encoder. The first cell of a group is its reference."""
    if ablation and samplers is not None:
        raise RecnsError("An ablation varies only RecNS. Omit the samplers.")
    for value in (overrides.get("sampler", {}), overrides.get("encoder", {})):
        if not isinstance(value, dict) or "name" in value:
            raise RecnsError("A comparison takes lists: pass --samplers and --encoders.")
    explicit_keys, defaults = get_explicit_keys(overrides, config), Overrides(second_stage=False)
    if ablation and "preset" not in explicit_keys:
        defaults["preset"] = "paper"
    samplers = _parse_list(["recns"] if ablation else samplers or COMPARE_SAMPLERS)

    grid: list[Cell] = []
    for encoder in _parse_list(encoders or ["lightgcn"]):
        for sampler in sorted(samplers, key=lambda name: name != "recns"):
            cell_defaults = {"encoder": encoder, "sampler": sampler, **defaults}
            components = CustomComponents.pop_from(cell_defaults)
            settings = resolve_settings(merge_overrides(cell_defaults, overrides), config)
            if "search" not in explicit_keys:
                settings = _restrict_search(settings, explicit_keys)
            grid.append(Cell(_get_label(encoder), _get_label(sampler), settings, components))
        for name, variant in ABLATIONS.items() if ablation else ():
            grid.append(replace(grid[-1], sampler=name, ablation=variant))
    if len({(cell.encoder, cell.sampler) for cell in grid}) < len(grid):
        raise RecnsError("Two samplers or encoders have one name. Set their `label` attribute.")
    return grid


def _restrict_search(settings: Settings, explicit_keys: set[str]) -> Settings:
    """Search what `fit` does, except `epochs`. Without a forecast, search `l2` and the rate."""
    names = [name for name in ("l2", "learning_rate") if name not in explicit_keys]
    if can_forecast(settings):
        names = [name for name in settings.search if name != "epochs"]
    return settings.with_overrides({"search": names})


def _parse_list(value: Sequence[Any] | str) -> list[Any]:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else list(value)


def _get_label(value: Any) -> str:
    return value if isinstance(value, str) else str(getattr(value, "label", type(value).__name__))
