"""The base classes of negative samplers."""

from typing import Generic, TypeVar

import torch
from torch import Tensor

from recns.data.interactions import InteractionMatrix
from recns.kernels.random import generate_key
from recns.nn.batch import Batch, Negatives
from recns.nn.hardware.devices import CPU, RaggedTensor
from recns.nn.ops.sampling import sample_from_rows

SettingsT = TypeVar("SettingsT")


class Sampler(torch.nn.Module):
    """Samples negatives for a batch of positives. A subclass needs only `forward`.

    Parameters are trained, and buffers are saved in checkpoints. Torch's generator is seeded for
    each epoch, so a sampler may use it.
    """

    needs_layers = False
    """Whether `forward` reads `batch.layers`."""
    fallback_users = 0
    """The number of users with an empty pool, who get uniform negatives."""
    runs_on = CPU
    """The training device. Parameters and buffers move to it after `prepare`."""

    def prepare(self, feedback: InteractionMatrix) -> None:
        """Called once, before training."""

    def start_epoch(self, seed: int, epoch: int) -> None:
        """Called before each epoch. A resumed run does not start at epoch 0."""

    def look_ahead(self, seed: int, epoch: int) -> None:
        """Called in a background thread for host work, while a GPU runs the previous epoch."""

    def forward(self, batch: Batch) -> Negatives:
        raise NotImplementedError


class BuiltinSampler(Sampler, Generic[SettingsT]):
    def __init__(self, settings: SettingsT) -> None:
        super().__init__()
        self.settings = settings


def sample_from_pools(batch: Batch, pools: RaggedTensor, count: int) -> Tensor:
    """Sample `count` items uniformly from each user's pool, or if empty, their unclicked items."""
    items = sample_from_rows(pools, batch.users, generate_key(batch.rng), count)
    empty_rows = (pools.lengths.index_select(0, batch.users) == 0).nonzero().squeeze(1)
    if len(empty_rows):
        items[empty_rows] = batch.unclicked(count, empty_rows)
    return items
