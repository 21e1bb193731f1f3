"""Metric names, such as `ndcg@10`."""

import re
from typing import NamedTuple

from recns.errors import RecnsError

DIVERSITY_METRICS = "coverage", "concentration", "likeness"
"""These depend only on the recommendations, not on held-out positives."""
TOP_K_METRICS = "recall", "ndcg", "precision", "hit_rate", "map", "mrr", *DIVERSITY_METRICS
DEFAULT_METRICS = "recall@20", "ndcg@20"


class Metric(NamedTuple):
    kind: str
    k: int
    """0 for `auc`, which has no cutoff."""

    @classmethod
    def parse(cls, name: str) -> "Metric":
        name = str(name).strip().lower()
        if name == "auc":
            return cls(name, 0)
        match = re.fullmatch(r"([a-z_]+)@([1-9]\d{0,8})", name)
        if not match or match[1] not in TOP_K_METRICS:
            choices = ", ".join(f"{kind}@K" for kind in TOP_K_METRICS)
            raise RecnsError(f"Unknown metric {name!r}. Choose from {choices} and auc.")
        return cls(match[1], int(match[2]))

    def __str__(self) -> str:
        return f"{self.kind}@{self.k}" if self.k else self.kind
