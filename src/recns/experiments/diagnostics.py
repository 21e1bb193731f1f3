"""Statistics of the negatives that a trained model's sampler draws."""

import numpy as np
import torch

from recns.data.ids import UNKNOWN
from recns.evaluation.held_out import HeldOut
from recns.kernels import Ints, Mask
from recns.kernels.ragged import build_bipartite_lists, find_entries
from recns.nn.graph.search import WORD_BITS, advance_search, create_search_state, restart_search
from recns.nn.training.trainer import Trainer

POSITIVE_SAMPLE_SIZE, REFERENCE_ITEM_COUNT = 4000, 64


def diagnose_sampler(trainer: Trainer, test: HeldOut) -> dict[str, float]:
    """Draw negatives for a sample of the training positives, and return their statistics.

    hardness          the fraction of a user's unclicked items that a negative outscores
    false_negatives   the fraction of negatives that are held-out positives of their user
    popularity_skew   the mean item degree of the negatives over that of the catalogue
    adjacent, intermediate, distant   the fraction in each 3-hop region; adjacent means clicked
    """
    interactions, item_degrees = trainer.feedback, trainer.feedback.item_degrees
    positives = np.random.default_rng(0).permutation(trainer.train_edges)[:POSITIVE_SAMPLE_SIZE]
    batch, negatives = trainer.sample_negatives(np.sort(positives))
    with torch.no_grad():
        reference_scores = batch.score(batch.unclicked(REFERENCE_ITEM_COUNT)).sort(dim=1).values
        ranks = torch.searchsorted(reference_scores, batch.score(negatives))

    users = batch.users.cpu().numpy().repeat(negatives.shape[1])
    items = negatives.cpu().numpy().ravel()
    test_rows = np.full(interactions.n_users, UNKNOWN)
    test_rows[test.users[test.users != UNKNOWN]] = np.flatnonzero(test.users != UNKNOWN)
    is_tested = test_rows[users] != UNKNOWN
    test_entries = find_entries(test.clicks.matrix, test_rows[users][is_tested], items[is_tested])
    is_positive = find_entries(interactions.clicks, users, items) >= 0
    is_reachable = _is_within_three_hops(trainer, users, items)
    return {
        "hardness": float(ranks.float().mean() / REFERENCE_ITEM_COUNT),
        "false_negatives": float((test_entries >= 0).sum() / len(items)),
        "popularity_skew": float(item_degrees[items].mean() / item_degrees.mean()),
        "adjacent": float(is_positive.mean()),
        "intermediate": float((is_reachable & ~is_positive).mean()),
        "distant": float((~is_reachable).mean()),
    }


def _is_within_three_hops(trainer: Trainer, users: Ints, items: Ints) -> Mask:
    """`users` must be sorted."""
    user_edges, item_edges = build_bipartite_lists(trainer.feedback.clicks)
    user_side, item_side = create_search_state(user_edges), create_search_state(item_edges)
    is_reachable = np.zeros(len(users), bool)
    unique_users, user_indices = np.unique(users, return_inverse=True)
    for start in range(0, len(unique_users), WORD_BITS):
        restart_search(user_side, item_side, unique_users[start : start + WORD_BITS])
        advance_search(user_edges, item_edges, user_side, item_side, 0, 3)
        rows = slice(*np.searchsorted(user_indices, [start, start + WORD_BITS]))
        bit_indices = (user_indices[rows] - start).astype(np.uint64)
        is_reachable[rows] = (item_side.words[items[rows]] >> bit_indices) & 1
    return is_reachable
