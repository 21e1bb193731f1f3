import numpy as np
import pytest
import torch
from helpers import log_of_matrix

import recns
from recns.config.presets import resolve_settings
from recns.data.interactions import InteractionMatrix
from recns.evaluation.held_out import HeldOut
from recns.experiments.diagnostics import diagnose_sampler
from recns.nn.components import CustomComponents
from recns.nn.training.trainer import Trainer


class FixedSampler(recns.Sampler):
    """Draws an intermediate item for user 0, a positive for user 1, and distant ones otherwise."""

    def forward(self, batch):
        return recns.Negatives(torch.tensor([2, 2, 3, 0], dtype=torch.int32)[batch.users, None])


def test_diagnostics_match_hand_computed_values():
    matrix = np.array([[1, 1, 0, 0], [0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    interactions = InteractionMatrix.from_events(log_of_matrix(matrix))
    held_out = HeldOut.from_events(log_of_matrix(np.array([[0, 0, 1, 0]])), interactions)
    trainer = Trainer(interactions, resolve_settings({}), CustomComponents(sampler=FixedSampler()))
    diagnostics = diagnose_sampler(trainer, held_out)
    expected = dict.fromkeys(["false_negatives", "adjacent", "intermediate", "distant"], 2 / 6)
    expected["popularity_skew"] = (7 / 6) / 1.5
    assert {name: diagnostics[name] for name in expected} == pytest.approx(expected)
