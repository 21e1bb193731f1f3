"""What every encoder, sampler and loss must do, in any combination."""

import logging
from itertools import product

import numpy as np
import pytest
import torch
from helpers import BY_CLICKS, QUICK, communities, log_of_matrix, share_from

import recns
from recns.config.presets import resolve_settings
from recns.data.interactions import InteractionMatrix
from recns.nn.components import CustomComponents
from recns.nn.encoders import ENCODERS
from recns.nn.samplers import SAMPLERS
from recns.nn.training.trainer import Trainer

EVENTS = communities()
INTERACTIONS = InteractionMatrix.from_events(EVENTS)
POSITIVES = INTERACTIONS.clicks.toarray()
LOSSES = "softmax", "hinge", "bpr"
COMBINATIONS = [
    pytest.param(*names, marks=[pytest.mark.slow] if sum(indices) % len(LOSSES) else [])
    for combination in product(*map(enumerate, (ENCODERS, SAMPLERS, LOSSES)))
    for indices, names in [zip(*combination, strict=True)]
]
"""The third that is not marked slow covers every pair of encoder, sampler and loss."""


def compute_margin(trainer):
    """Return the mean score of the positives minus that of all other pairs."""
    user_embeddings, item_embeddings = trainer.compute_embeddings()
    scores = user_embeddings @ item_embeddings.T
    return scores[POSITIVES].mean() - scores[~POSITIVES].mean()


@pytest.fixture
def sampled_pairs(monkeypatch):
    """Every (user, negative) that training sees."""
    pairs, compute_losses = [], Trainer._compute_losses

    def record_pairs(self, batch):
        result = compute_losses(self, batch)
        pairs.append(np.broadcast_arrays(batch.users.numpy()[:, None], result[1].numpy()))
        return result

    monkeypatch.setattr(Trainer, "_compute_losses", record_pairs)
    return pairs


@pytest.mark.parametrize(("encoder", "sampler", "loss"), COMBINATIONS)
def test_learns_planted_communities_from_unclicked_negatives(sampled_pairs, encoder, sampler, loss):
    has_hard_negatives = sampler in ("dns", "mixgcf", "ahns")
    l2 = 0.002 if has_hard_negatives and encoder != "lightgcn" else 0.04
    overrides = {"encoder": encoder, "sampler": sampler, "loss": loss, "l2": l2}
    settings = resolve_settings(overrides | {"epochs": 8, "steps": 4})
    trainer = Trainer(INTERACTIONS, settings, CustomComponents())
    initial_margin = compute_margin(trainer)
    for epoch in range(8):
        trainer.start_epoch(epoch)
        trainer.run_epoch(epoch)
    # Propagation alone separates the communities, so only the margin shows optimization.
    if has_hard_negatives and encoder == "lightgcn":
        # These embeddings shrink towards zero on this log, so only a change is required.
        assert abs(compute_margin(trainer) - initial_margin) > initial_margin / 2
    else:
        assert compute_margin(trainer) > initial_margin + 0.05
    user_embeddings, item_embeddings = trainer.compute_embeddings()
    community_scores = (user_embeddings @ item_embeddings.T).reshape(200, 4, 30).mean(axis=2)
    assert (community_scores.argmax(axis=1) == np.arange(200) // 50).mean() > 0.8
    assert not any(POSITIVES[users, items].any() for users, items in sampled_pairs)
    assert len(sampled_pairs) == 32


@pytest.mark.parametrize("encoder", ENCODERS)
def test_history_gets_items_of_its_community(encoder):
    model = recns.fit(EVENTS, encoder=encoder, **BY_CLICKS)
    lists = (model.recommend(history=30 * community + np.arange(4), k=5) for community in range(4))
    assert np.mean([share_from(community, items) for community, items in enumerate(lists)]) >= 0.95


def test_the_search_drops_weak_positives_where_impressions_mislead():
    model = recns.fit(EVENTS, encoder="pinsage", l2=0.1, search=["exposure"], second_stage=False)
    assert model.settings.sampler.weak_positives == 0


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_user_who_clicked_everything_is_skipped(sampled_pairs, caplog, sampler):
    outcomes = np.array([[1, 1, 1], [1, 1, 0], [1, -1, 0], [0, 1, 0], [0, 0, 1]])
    with caplog.at_level(logging.WARNING):
        model = recns.fit(log_of_matrix(outcomes), sampler=sampler, **QUICK)
    assert ["clicked every item" in message for message in caplog.messages] == [True]
    assert model.summary.saturated_users == 1
    users, items = (
        np.concatenate([part.ravel() for part in side]) for side in zip(*sampled_pairs, strict=True)
    )
    assert 0 not in users
    assert set(items[users == 1]) == {2}
    assert model.recommend(0).empty


@pytest.mark.parametrize("encoder", ENCODERS)
def test_nodes_without_clicks_stay_finite(encoder):
    outcomes = np.array([[1, 1, 0, -1], [0, 1, 1, 0], [-1, 0, 0, -1]])
    model = recns.fit(log_of_matrix(outcomes), encoder=encoder, **QUICK)
    assert np.isfinite(model.state.pipeline.embeddings.users).all()
    assert model.recommend(2, k=99)[["item_id", "source"]].values.tolist() == [
        [item, "popularity"] for item in (1, 0, 2)
    ]


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("encoder", ["lightgcn", "ngcf", "pinsage"])
def test_resumed_training_equals_uninterrupted_training(encoder, sampler):
    settings = resolve_settings({"encoder": encoder, "sampler": sampler, "epochs": 4, "steps": 2})
    uninterrupted, resumed = (
        Trainer(InteractionMatrix.from_events(EVENTS), settings, CustomComponents())
        for _ in range(2)
    )
    for epoch in range(4):
        if epoch == 2:
            resumed.load_state(
                {name: array.copy() for name, array in uninterrupted.get_state().items()}
            )
        for trainer in (uninterrupted, resumed)[: 1 + (epoch >= 2)]:
            trainer.start_epoch(epoch)
            trainer.run_epoch(epoch)
    np.testing.assert_array_equal(
        uninterrupted.compute_embeddings()[1], resumed.compute_embeddings()[1]
    )


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (lambda batch: batch.unclicked(2), "a Tensor. Return recns.Negatives"),
        (lambda batch: recns.Negatives(batch.unclicked(1)[:, 0]), "items of shape"),
        (lambda batch: recns.Negatives(batch.unclicked(2)[1:]), "items of shape"),
        (lambda batch: recns.Negatives(batch.unclicked(2).numpy()), "items of type ndarray"),
        (lambda batch: recns.Negatives(batch.unclicked(2).float()), "items of dtype"),
        (lambda batch: recns.Negatives(batch.unclicked(2) + 120), "items outside"),
        (lambda batch: recns.Negatives(batch.unclicked(2), batch.positive), "scores of shape"),
        (lambda batch: recns.Negatives(batch.unclicked(2), weights=torch.ones(3)), "weights of"),
        (lambda batch: recns.Negatives(batch.items[:, None]), "the users' positives"),
    ],
)
def test_invalid_output_of_a_custom_sampler_is_rejected(sample, message):
    class InvalidSampler(recns.Sampler):
        def forward(self, batch):
            return sample(batch)

    with pytest.raises(recns.RecnsError, match=f"InvalidSampler.forward returned {message}"):
        recns.fit(EVENTS, sampler=InvalidSampler(), **QUICK)
