"""The settings of one call of `fit`. A preset changes some of these defaults."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from recns.config.base import BaseConfig
from recns.config.encoders import AnyEncoder, LightGCN
from recns.config.losses import AnyLoss, Hinge
from recns.config.metrics import DEFAULT_METRICS, DIVERSITY_METRICS, Metric
from recns.config.samplers import AnySampler, RecNS
from recns.config.splits import SplitMethod, parse_duration

SearchedSetting = Literal["l2", "learning_rate", "regions", "exposure", "epochs"]
Baseline = Literal[
    "popular", "trending", "again", "item neighbours", "what follows", "vectors alone"
]
RANKER_SETTINGS = {"horizon": None, "rule": None, "without": (), "last_epochs": None}
"""The settings that need a second stage, with their defaults."""


def _normalize_duration(value: Any) -> str:
    text = f"{value.total_seconds():.15g}s" if isinstance(value, timedelta) else str(value).strip()
    parse_duration(text)
    return text


def _normalize_metric(name: str) -> str:
    metric = Metric.parse(name)
    if metric.kind in DIVERSITY_METRICS:
        raise ValueError(f"random lists have the best {metric.kind}, so it cannot guide training")
    return str(metric)


class Settings(BaseConfig):
    preset: Literal["default", "paper", "lightgcn"] = "paper"
    """The preset that the other settings started from."""
    encoder: AnyEncoder = LightGCN()
    sampler: AnySampler = RecNS()
    loss: AnyLoss = Hinge()
    epochs: Annotated[int, Field(ge=1, le=1_000_000)] = 20
    """Passes over the clicks. The learning rate falls to zero over them."""
    stop_at: PositiveInt | None = None
    """Stop after this epoch. Early stopping sets it."""
    last_epochs: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Under a ranker, the epochs of the last run, on every row, if not a quarter of `epochs`."""
    steps: PositiveInt = 12
    """Steps in an epoch. Each propagates the whole graph, so the batch grows with the log."""
    batch_size: PositiveInt | None = None
    """Clicks in a step, in place of `steps`."""
    learning_rate: Annotated[float, Field(gt=0)] = 0.01
    """Adam's rate at the first step."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """Adam's first beta."""
    l2: Annotated[float, Field(ge=0)] = 1e-3
    """The penalty on the embeddings of each click's user, item and negative."""
    hide_batch: bool = False
    """Whether a step's own clicks are left out of the graph while it predicts them."""
    second_stage: bool = False
    """Whether a ranker scores the candidates of all the retrievers, or the embeddings are alone."""
    horizon: Annotated[str, BeforeValidator(_normalize_duration)] | None = None
    """How far ahead lists should be good, such as "7d". By default it follows from the log."""
    rule: Baseline | None = None
    """A baseline to serve in place of the ranker. Training sets it if that is clearly better."""
    without: tuple[str, ...] = ()
    """Retrievers to leave out, to measure what they add."""
    metric: Annotated[str, AfterValidator(_normalize_metric)] = DEFAULT_METRICS[0]
    """What validation maximises: a ranking metric to find items, `auc` to order shown ones."""
    split: SplitMethod = "auto"
    """How the validation data is split off."""
    patience: Annotated[int, Field(ge=0)] = 3
    """Checks without a gain, of about ten in a run, before it stops. 0 checks only the end."""
    search: tuple[SearchedSetting, ...] = ()
    """What is chosen on validation data. A setting that you give is not searched."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Fixes every random draw."""

    @model_validator(mode="after")
    def _check_ranker_settings(self) -> Self:
        if not self.second_stage and any(getattr(self, name) for name in RANKER_SETTINGS):
            raise ValueError("horizon, rule, without and last_epochs need second_stage = true")
        return self

    @property
    def epoch_count(self) -> int:
        return min(self.epochs, self.stop_at or self.epochs)

    @property
    def is_column_separable(self) -> bool:
        """Whether training treats each column alone. A user's own sampler may read whole rows."""
        return self.encoder.name in ("lightgcn", "mf") and self.sampler.name != "custom"

    def with_overrides(self, changes: dict[str, Any]) -> "Settings":
        return Settings.from_mapping(merge_overrides(self.model_dump(), changes))

    def to_toml(self) -> str:
        """Text for `--config`."""
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))


def merge_overrides(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge nested settings. Keys may be dotted, and naming another component resets it."""
    result = dict(base)
    for key, value in changes.items():
        key, _, rest = key.partition(".")
        if rest:
            value = {rest: value}
        elif key in ("encoder", "sampler", "loss") and isinstance(value, str):
            value = {"name": value}
        if isinstance(value, BaseConfig):
            value = value.model_dump()
        if isinstance(value, dict):
            old = result.get(key)
            old = old if isinstance(old, dict) else {}
            renamed = "name" in old and value.get("name", old["name"]) != old["name"]
            value = merge_overrides({} if renamed else old, value)
        result[key] = value
    return result
