"""The input and the output of a negative sampler."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recns.data.interactions import InteractionMatrix
from recns.kernels.random import generate_key
from recns.nn.hardware.devices import RaggedTensor
from recns.nn.hardware.workers import SINGLE_PROCESS, ProcessGroup
from recns.nn.ops.products import score_pairs
from recns.nn.ops.sampling import sample_uniform


class Tables(NamedTuple):
    """User and item embedding tables, whose dot products are the scores."""

    users: Tensor
    items: Tensor


class Negatives(NamedTuple):
    items: Tensor
    """B x k item indices."""
    scores: Tensor | None = None
    """The scores that enter the loss, if they are not those of `items`."""
    pseudo_positive: tuple[float, Tensor] | None = None
    """A loss weight, and for each row the score of an item to treat as a second positive."""
    weak_positive: tuple[Tensor, Tensor] | None = None
    """Like `pseudo_positive`, with a loss weight for each row."""
    weights: Tensor | None = None
    """B x k loss weights of the negatives, with a mean of 1 in each row."""


@dataclass
class Batch:
    """B positives sorted by user, and the current embeddings. Every user has an unclicked item."""

    users: Tensor
    items: Tensor
    tables: Tables
    layers: Sequence[Tables]
    """Per-layer tables whose scores sum to the final ones. Empty unless `Sampler.needs_layers`."""
    feedback: InteractionMatrix
    rng: np.random.Generator
    clicked: RaggedTensor
    """`feedback.clicks` on the device."""
    workers: ProcessGroup = SINGLE_PROCESS
    """The processes among which the embedding columns are sharded."""

    def __len__(self) -> int:
        return len(self.users)

    @property
    def device(self) -> torch.device:
        return self.users.device

    def dot(self, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Return `score_pairs`, summed over the column shards of all workers."""
        return self.workers.all_reduce(score_pairs(left, right, rows, columns))

    def score(self, items: Tensor) -> Tensor:
        """Return s(u, j) for B x n `items`, where u is the user of the row."""
        return self.dot(*self.tables, self.users, items)

    @cached_property
    def positive(self) -> Tensor:
        """s(u, v) for each positive (u, v)."""
        return self.score(self.items[:, None]).squeeze(1)

    def unclicked(self, count: int, rows: Tensor | slice = slice(None)) -> Tensor:
        """Sample `count` items uniformly from the unclicked items of each row's user."""
        users, key = self.users[rows], generate_key(self.rng)
        return sample_uniform(self.clicked, self.feedback.n_items, users, key, count)
