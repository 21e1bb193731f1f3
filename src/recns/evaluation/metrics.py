"""Metrics. Ranking metrics return one value per user, and agree with trec_eval at cutoff k.

`hits` is users x ranks: whether the item at that rank is a held-out positive. It has fewer than
k columns only if the catalogue is smaller than k. `relevant_counts` counts the held-out positives.
"""

from collections.abc import Callable

import numpy as np

from recns.kernels import Floats, Ints, Mask


def compute_ndcg(hits: Mask, relevant_counts: Ints, k: int) -> Floats:
    """The sum over hits of 1 / log2(rank + 1), divided by that sum for the ideal list."""
    ideal_hit_counts = relevant_counts.clip(max=k)
    gains = 1 / np.log2(np.arange(max(hits.shape[1], ideal_hit_counts.max(initial=0))) + 2)
    return hits @ gains[: hits.shape[1]] / np.cumsum(gains)[ideal_hit_counts - 1]


def compute_average_precision(hits: Mask, relevant_counts: Ints, k: int) -> Floats:
    """The sum over hits of the precision at their rank, divided by `relevant_counts`."""
    ranks = np.arange(1, hits.shape[1] + 1)
    return (hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / relevant_counts


RANKING_METRICS: dict[str, Callable[[Mask, Ints, int], Floats]] = {
    "recall": lambda hits, relevant_counts, k: hits.sum(axis=1) / relevant_counts,
    "precision": lambda hits, relevant_counts, k: hits.sum(axis=1) / k,
    "hit_rate": lambda hits, relevant_counts, k: hits.any(axis=1).astype(float),
    "mrr": lambda hits, relevant_counts, k: hits.any(axis=1) / (hits.argmax(axis=1) + 1),
    "ndcg": compute_ndcg,
    "map": compute_average_precision,
}


def compute_auc(users: Ints, scores: Floats, is_positive: Mask, user_count: int) -> Floats:
    """The fraction of a user's (positive, impression) pairs in which the positive scores higher.

    A tie counts as 1/2. A user without both outcomes gets NaN.
    """
    keys = users.astype(np.int64) * len(scores) + np.unique(scores, return_inverse=True)[1]
    impression_keys, positive_users = np.sort(keys[~is_positive]), users[is_positive]
    impression_counts = np.bincount(users[~is_positive], minlength=user_count)
    offsets = np.cumsum(impression_counts) - impression_counts
    lower_ranks = np.searchsorted(impression_keys, keys[is_positive], "left")
    upper_ranks = np.searchsorted(impression_keys, keys[is_positive], "right")
    ranks = (lower_ranks + upper_ranks) / 2 - offsets[positive_users]
    wins = np.bincount(positive_users, ranks, user_count)
    pair_counts = np.bincount(positive_users, minlength=user_count) * impression_counts
    return np.divide(wins, pair_counts, out=np.full(user_count, np.nan), where=pair_counts > 0)


def compute_coverage(list_counts: Ints) -> float:
    """The fraction of items that are in a list. `list_counts` is each item's number of lists."""
    return float((list_counts > 0).mean())


def compute_concentration(list_counts: Ints) -> float:
    """The Gini index: 0 if all items are in equally many lists, near 1 if few items fill them."""
    weights = 2 * np.arange(1, len(list_counts) + 1) - len(list_counts) - 1
    return float(weights @ np.sort(list_counts) / max(1, len(list_counts) * list_counts.sum()))


CATALOGUE_METRICS = {"coverage": compute_coverage, "concentration": compute_concentration}


def compute_intra_list_similarity(items: Ints, similarity_embeddings: Floats) -> Floats:
    """Intra-list similarity: the mean cosine of two items of a list, or 0 for a single item."""
    vectors = similarity_embeddings[items] * (items >= 0)[:, :, None]
    lengths = (items >= 0).sum(axis=1)
    pair_sums = np.square(vectors.sum(axis=1)).sum(axis=1) - np.square(vectors).sum(axis=(1, 2))
    return pair_sums / (lengths * (lengths - 1)).clip(min=1)
