"""Next-item embeddings: the loss against its dense formula, and planted sequences."""

import numpy as np
import pytest
import torch
from helpers import log_of
from scipy import sparse
from torch.nn.functional import normalize
from torch.testing import assert_close

from recns.config.presets import resolve_settings
from recns.data.histories import UserHistories
from recns.data.interactions import InteractionMatrix
from recns.data.timeline import Timeline
from recns.nn.next_item import LOGIT_SCALE, LOSS, NextItemModel, train_next_item_embeddings


@pytest.mark.parametrize("term_count", [0, 6])
def test_loss_and_gradients_match_the_dense_formula(term_count):
    rng = np.random.default_rng(0)
    terms, contexts = (
        (rng.random(shape) * (rng.random(shape) < 0.15)).astype("f")
        for shape in ((40, term_count), (5, 40))
    )
    tables = (rng.normal(size=(rows, 3)).astype("f") for rows in (40, 40, 3))
    model, candidates = (
        NextItemModel(*tables, sparse.csr_array(terms)),
        rng.integers(40, size=(5, 4)),
    )
    model.term_table.data.normal_(generator=torch.Generator().manual_seed(0))

    targets = model.table + torch.tensor(terms) @ model.term_table
    queries = normalize(torch.tensor(contexts) @ ((targets + model.offsets) @ model.projection))
    scores = (LOGIT_SCALE * queries @ normalize(targets).T).gather(1, torch.tensor(candidates))
    expected = (scores[:, 1:] - scores[:, :1] + LOSS.margin).exp().sum(dim=1).log1p().mean()
    actual, parameters = (
        model.compute_loss(sparse.csr_array(contexts), candidates),
        [*model.parameters()],
    )
    assert_close(actual, expected)
    assert_close(
        *(torch.autograd.grad(x, parameters[: 3 + bool(term_count)]) for x in (actual, expected))
    )


def test_training_learns_planted_successors():
    # Every user walks 6 steps along a cycle of 40 items.
    rows = [(user, (user + step) % 40, 1, 1e9 + step) for user in range(120) for step in range(6)]
    events = log_of(*rows)
    histories = UserHistories.from_events(events, Timeline.from_events(events))
    interactions, item_terms = InteractionMatrix.from_events(events), sparse.csr_array((40, 0))
    (contexts, targets), _ = train_next_item_embeddings(
        histories, interactions, item_terms, resolve_settings({}), {}, epochs=3
    )
    items, scores = np.array(events.item_ids.strings.tolist(), int), contexts @ targets.T
    np.fill_diagonal(scores, -np.inf)
    steps_ahead = (items[scores.argmax(axis=1)] - items) % 40
    assert (steps_ahead <= 3).mean() > 0.9
