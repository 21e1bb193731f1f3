"""The validation data of a hyperparameter search."""

import logging
from dataclasses import dataclass

import numpy as np
import torch

from recns.config.metrics import Metric
from recns.config.settings import Settings
from recns.data.events import Events
from recns.data.ids import UNKNOWN
from recns.data.interactions import InteractionMatrix
from recns.data.splitting import resolve_per_user_method
from recns.errors import RecnsError
from recns.evaluation.dot_product import DotProductRecommender
from recns.evaluation.evaluate import evaluate_mean
from recns.evaluation.held_out import HeldOut
from recns.kernels import Floats
from recns.nn.hardware.devices import CPU
from recns.nn.hardware.scoring import get_index_factory

logger = logging.getLogger(__name__)

MIN_USERS, MAX_USERS = 20, 10_000
"""An internal split with fewer users is too noisy. Scoring more would cost more than an epoch."""
ValidationData = Events | float | None


@dataclass(frozen=True)
class Validator:
    feedback: InteractionMatrix
    """The training interactions of the trials."""
    held_out: HeldOut
    metric: Metric
    split: str
    is_internal_split: bool
    """Whether `held_out` was split from the training events, so that the final run includes it."""
    device: torch.device

    @classmethod
    def from_events(
        cls, events: Events, valid: ValidationData, settings: Settings, device: torch.device = CPU
    ) -> "Validator | None":
        if valid is None:
            return None
        metric, is_internal = Metric.parse(settings.metric), not isinstance(valid, Events)
        if not isinstance(valid, Events):
            method = resolve_per_user_method(settings.split, events.timestamps)
            events, valid = events.split(valid, method, seed=settings.seed)
        lacks_impressions = valid.clicked.all() and (not is_internal or events.clicked.all())
        if metric.kind == "auc" and lacks_impressions:
            raise RecnsError(
                "The metric auc needs impressions without a click. Pass --shown or "
                "--clicked-col, or choose another metric."
            )
        feedback = InteractionMatrix.from_events(events)
        if not feedback.clicks.nnz:
            return None
        held_out = HeldOut.from_events(valid, feedback)
        has_history = (held_out.users != UNKNOWN) & (feedback.user_degrees[held_out.users] > 0)
        held_out = held_out.take(np.flatnonzero(has_history))
        held_out = held_out.select_auc_users() if metric.kind == "auc" else held_out
        if not is_internal and not len(held_out):
            raise RecnsError("The validation file has nothing to score. Check its ids.")
        if is_internal and (len(held_out) < MIN_USERS or not feedback.has_negatives.any()):
            logger.warning("The log is too small to validate on, so no settings are searched.")
            return None
        split = valid.origin if is_internal else "the validation file"
        return cls(feedback, held_out.sample(MAX_USERS), metric, split, is_internal, device)

    def __call__(self, user_embeddings: Floats, item_embeddings: Floats) -> float:
        return self.score(self.create_recommender(user_embeddings, item_embeddings))

    def create_recommender(
        self, user_embeddings: Floats, item_embeddings: Floats
    ) -> DotProductRecommender:
        index_factory = get_index_factory(self.device)
        return DotProductRecommender(self.feedback, user_embeddings, item_embeddings, index_factory)

    def score(self, recommender: DotProductRecommender) -> float:
        return evaluate_mean(recommender, self.held_out, self.metric)
