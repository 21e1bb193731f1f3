"""What training chose, and how well that did on validation data."""

from typing import Any, Literal

from pydantic import Field

from recns.config.base import BaseConfig

EMBEDDING_BASELINE = "vectors alone"


class Epoch(BaseConfig):
    epoch: int
    loss: float
    score: float | None = None
    """The validation metric, at the epochs where it was checked."""
    seconds: dict[str, float] = Field(default={}, exclude=True)
    """For sampling pools, training and evaluation. Not saved, so equal runs give equal files."""


class Trial(BaseConfig):
    changes: dict[str, Any]
    score: float


class BaselineScore(BaseConfig):
    score: float
    interval: float
    """Half the width of the 95% interval of the ranker's lead over the baseline."""


class Validation(BaseConfig):
    """With a second stage, these are scores on events that the scored ranker was not fitted on."""

    split: str
    users: int
    score: float
    interval: float | None = None
    """Half the width of the score's 95% interval over users."""
    rules: dict[str, BaselineScore] = Field(default={})
    vectors_score: float | None
    """The score without the second stage."""
    popularity_score: float | None
    trials: list[Trial]
    curve: list[Epoch] = Field(default=[])
    """For vectors alone, the epochs of the best trial."""

    @property
    def verdict(self) -> tuple[Literal["better", "level", "worse"], str]:
        """How the ranker compares with the best baseline, and its name."""
        baselines = {name: rule for name, rule in self.rules.items() if name != EMBEDDING_BASELINE}
        best = max(baselines, key=lambda name: baselines[name].score)
        ahead = [name for name, r in self.rules.items() if r.score - r.interval > self.score]
        if ahead:
            return "worse", max(ahead, key=lambda name: self.rules[name].score)
        is_clear = all(rule.score + rule.interval < self.score for rule in baselines.values())
        return "better" if is_clear else "level", best


class Summary(BaseConfig):
    validation: Validation | None = None
    requests: dict[str, Validation] = Field(default={})
    """NDCG@10 on next-click and basket requests, whose number stands in `users`."""
    history: list[Epoch]
    """The epochs of the run that learned the embeddings from scratch."""
    fallback_users: int = 0
    """Users whose sampler had nothing to draw from, and who got uniform negatives."""
    saturated_users: int = 0
    """Users who clicked the whole catalogue, so that their clicks have no negative."""
