"""Trains the RecNS embeddings of a log, from scratch or from those of an earlier state of it."""

import logging

import numpy as np

from recns.config.settings import Settings
from recns.data.events import Events
from recns.data.interactions import InteractionMatrix
from recns.errors import RecnsError
from recns.io.archive import Arrays
from recns.limits import check_memory
from recns.nn.ops.adjacency import ClickAdjacency
from recns.nn.samplers.recns import get_max_pool_size
from recns.nn.training.loop import Runtime, TrainedRun
from recns.nn.training.trainer import Trainer

logger = logging.getLogger(__name__)

FINE_TUNING_RATE = 1 / 2
"""The learning rate of a warm-started run, relative to the first run's."""


def train_embeddings(
    runtime: Runtime,
    title: str,
    interactions: InteractionMatrix,
    settings: Settings,
    previous: Arrays,
) -> TrainedRun:
    """`previous` has the parameters of a log whose ids come first in this one. It is emptied."""
    if not previous:
        return runtime.train(title, interactions, settings)

    def warm_start(trainer: Trainer) -> None:
        padding = (0, interactions.n_users - len(previous["users"])), (0, 0)
        items = interactions.gather_item_rows(previous["items"])
        table = np.concatenate([np.pad(previous["users"], padding), items])
        parameters, new = trainer.parameter_arrays(), np.flatnonzero(~table.any(axis=1))
        # A new user or item starts at the mean of its neighbours.
        table[new] = parameters.pop("table")[new]
        table[new] += ClickAdjacency(interactions.clicks, power=1).matrix[new] @ table
        weights = {name: previous[name] for name in parameters if name.startswith("encoder.")}
        trainer.load_parameters(parameters | weights | {"table": table})
        previous.clear()

    settings = settings.with_overrides({"learning_rate": settings.learning_rate * FINE_TUNING_RATE})
    return runtime.train(title, interactions, settings, start=warm_start)


def build_training_interactions(
    events: Events, settings: Settings, process_count: int = 1
) -> InteractionMatrix:
    """Return the log's pairs, or raise if they cannot be learned or do not fit in memory."""
    if not events.clicked.any():
        raise RecnsError("The log has no clicks, only impressions. Check its click column.")
    interactions = InteractionMatrix.from_events(events)
    if not interactions.clicks.nnz:
        raise RecnsError("Every click in the log is anonymous. Check its user column.")
    if not interactions.has_negatives.any():
        raise RecnsError(
            "Every user has clicked every item, so there is nothing to learn or to recommend. "
            "Use a log with more users and items."
        )
    check_memory(
        estimate_memory(interactions, settings, process_count),
        "Training",
        "Lower encoder.dimensions, use a part of the log, or see docs/scaling.md.",
    )
    if interactions.saturated_user_count:
        logger.warning(
            "%d users clicked every item. Their clicks have no negative and are skipped.",
            interactions.saturated_user_count,
        )
    return interactions


def estimate_memory(interactions: InteractionMatrix, settings: Settings, process_count: int) -> int:
    """Return bytes, roughly: the graph, and the larger of training and the second stage."""
    nodes, clicks = interactions.n_users + interactions.n_items, interactions.clicks.nnz
    copies = 8 if settings.encoder.name in ("lightgcn", "mf") else 45
    copies = 3 + (copies - 3) // process_count if settings.is_column_separable else copies
    capacity = interactions.n_users * get_max_pool_size(interactions.n_users)
    pools = min(32 * clicks, capacity) * (settings.sampler.name == "recns")
    edges = min(20 * clicks, 200 * interactions.n_items) * settings.second_stage
    table = 4 * nodes * settings.encoder.dimensions
    return 60 * clicks + max(copies * table + 4 * pools, 5 * table + 16 * edges)
