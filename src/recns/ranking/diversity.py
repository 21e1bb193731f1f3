"""Re-ranking by maximal marginal relevance (Carbonell and Goldstein, 1998)."""

import numpy as np

from recns.kernels import Floats, Ints, kernel
from recns.kernels.simd import dot
from recns.retrieval.query import Query

SIMILARITY_PENALTY, POPULARITY_PENALTY = 4, 5
BLOCK_SIZE = 10


def diversify(
    items: Ints, scores: Floats, query: Query, embeddings: Floats, popularity: Floats
) -> tuple[Ints, Floats]:
    """Select k of each user's sorted items. Each next one maximises

        score - diversity * (4 * its largest squared cosine with a selected item + 5 * popularity).

    Each block of 10 selections is listed by score, so a longer list starts with a shorter one.
    """
    penalty, k = np.float32(query.diversity * POPULARITY_PENALTY), min(query.k, items.shape[1])
    values, count = scores - penalty * popularity.take(items, mode="clip"), k + -k % BLOCK_SIZE
    similarity_penalty = float(query.diversity * SIMILARITY_PENALTY)
    steps = _select_mmr(items, values, min(count, items.shape[1]), similarity_penalty, embeddings)
    order = np.argsort(steps // BLOCK_SIZE, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(items, order, axis=1), np.take_along_axis(scores, order, axis=1)


@kernel
def _select_mmr(items: Ints, values: Floats, k: int, penalty: float, embeddings: Floats) -> Ints:
    """Return the step at which each item is selected, or a step after all the blocks."""
    steps, costs = np.full(items.shape, k + BLOCK_SIZE), np.zeros(items.shape, np.float32)
    for user in range(len(items)):
        for step in range(k):
            best, best_value = -1, -np.inf
            for rank in range(items.shape[1]):
                value = values[user, rank] if items[user, rank] >= 0 else -1e30
                if value - costs[user, rank] > best_value:
                    best, best_value = rank, value - costs[user, rank]
            costs[user, best], steps[user, best], selected = np.inf, step, items[user, best]
            for rank in range(items.shape[1] if 0 <= selected < len(embeddings) else 0):
                if 0 <= items[user, rank] < len(embeddings):
                    cosine = max(0.0, dot(embeddings, selected, embeddings, items[user, rank]))
                    costs[user, rank] = max(costs[user, rank], penalty * cosine * cosine)
    return steps
