"""Scores a recommender on held-out events. A positive on an unknown item counts as a miss."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from recns.config.metrics import Metric
from recns.errors import RecnsError
from recns.evaluation.held_out import HeldOut
from recns.evaluation.metrics import (
    CATALOGUE_METRICS,
    RANKING_METRICS,
    compute_auc,
    compute_intra_list_similarity,
)
from recns.kernels import Floats, Ints, Mask
from recns.kernels.parallel import map_batches
from recns.kernels.ragged import RaggedArray, find_entries


class Recommender(Protocol):
    """`users` holds user indices, or UNKNOWN for cold-start users."""

    @property
    def allowed_items(self) -> Mask: ...

    @property
    def similarity_embeddings(self) -> Floats:
        """Unit item vectors, whose dot product is the item similarity."""

    def recommend(self, users: Ints, k: int) -> Ints:
        """Return item indices of shape (len(users), at most k). Short lists are padded with -1."""

    def score_items(self, users: Ints, items: RaggedArray) -> Floats:
        """Return the scores that rank `items`, given that all of them are exposed."""


def evaluate_users(
    recommender: Recommender, held_out: HeldOut, metrics: Sequence[Metric]
) -> dict[Metric, Floats]:
    """Return each metric for each held-out user. A catalogue metric is equal for all users."""
    if not len(held_out):
        raise RecnsError(
            "There is nothing to score: the held-out events have no positive of a user, session "
            "or order, or only excluded repeats. Hold out more events."
        )
    values = {metric: _evaluate_auc(recommender, held_out) for metric in metrics if not metric.k}
    for k in {metric.k for metric in metrics} - {0}:
        metrics_at_k = {metric for metric in metrics if metric.k == k}
        values |= _evaluate_top_k(recommender, held_out, k, metrics_at_k)
    return {metric: values[metric] for metric in metrics}


def evaluate_means(
    recommender: Recommender, held_out: HeldOut, metrics: Sequence[Metric]
) -> dict[str, float]:
    values = evaluate_users(recommender, held_out, metrics)
    return {str(metric): float(np.nanmean(values[metric])) for metric in values}


def evaluate_mean(recommender: Recommender, held_out: HeldOut, metric: Metric) -> float:
    return evaluate_means(recommender, held_out, [metric])[str(metric)]


def _evaluate_top_k(
    recommender: Recommender, held_out: HeldOut, k: int, metrics: set[Metric]
) -> dict[Metric, Floats]:
    values: dict[Metric, Floats] = {metric: np.zeros(len(held_out)) for metric in metrics}
    catalogue_metrics = [metric for metric in metrics if metric.kind in CATALOGUE_METRICS]

    def score_batch(rows: Ints) -> Ints:
        items = recommender.recommend(held_out.users[rows], k)
        positives, row_indices = held_out.clicks.take(rows), np.arange(len(rows))
        coordinates = row_indices.repeat(items.shape[1]), items.ravel().clip(min=0)
        is_positive = find_entries(positives.matrix, *coordinates).reshape(items.shape) >= 0
        hits = is_positive & (items >= 0)
        for metric in metrics:
            if metric.kind == "likeness":
                values[metric][rows] = compute_intra_list_similarity(
                    items, recommender.similarity_embeddings
                )
            elif metric.kind in RANKING_METRICS:
                values[metric][rows] = RANKING_METRICS[metric.kind](hits, positives.totals, k)
        return items[(items >= 0) & bool(catalogue_metrics)]

    recommended_items = np.concatenate(map_batches(score_batch, np.arange(len(held_out))))
    list_counts = np.bincount(recommended_items, minlength=len(recommender.allowed_items))
    for metric in catalogue_metrics:
        values[metric][:] = CATALOGUE_METRICS[metric.kind](list_counts[recommender.allowed_items])
    return values


def _evaluate_auc(recommender: Recommender, held_out: HeldOut) -> Floats:
    """Unknown items rank last, as in `Model.rank`."""
    positives, impressions = held_out.clicks, held_out.impressions
    labels = positives.matrix.astype(np.int8) - impressions.matrix.astype(np.int8)
    exposed_items = RaggedArray.from_csr(labels)
    users, is_positive = [exposed_items.row_indices], [labels.data > 0]
    for pairs in (positives, impressions):
        users.append(np.arange(len(held_out)).repeat(pairs.totals - np.diff(pairs.matrix.indptr)))
        is_positive.append(np.full(len(users[-1]), pairs is positives))
    scores = np.full(sum(map(len, users)), -np.inf, np.float32)

    def score_batch(rows: Ints) -> None:
        items, indices = exposed_items.take(rows)
        scores[indices] = recommender.score_items(held_out.users[rows], items)

    map_batches(score_batch, np.flatnonzero(impressions.totals > 0), 1024)
    values = compute_auc(np.concatenate(users), scores, np.concatenate(is_positive), len(held_out))
    if np.isnan(values).all():
        raise RecnsError("auc needs a held-out user with both a positive and an impression.")
    return values
