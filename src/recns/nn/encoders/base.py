"""The base class of encoders."""

import torch
from torch import Tensor

from recns.data.interactions import InteractionMatrix
from recns.nn.hardware.devices import CPU
from recns.nn.ops.adjacency import Adjacency, ClickAdjacency
from recns.nn.ops.products import propagate


class Encoder(torch.nn.Module):
    """Maps the embedding table to the final embeddings. A subclass needs only `forward`.

    A table has a row for each user, then one for each catalogue item. Parameters are trained.
    Torch's generator is seeded for each epoch, so an encoder may use it.
    """

    graph: Adjacency
    runs_on = CPU
    """The training device. Parameters and buffers move to it after `prepare`."""

    def prepare(self, feedback: InteractionMatrix) -> None:
        """Called once, before training. Sets `graph` to D^-1/2 A D^-1/2 unless overridden."""
        self.graph = ClickAdjacency(feedback.clicks, device=self.runs_on)

    def neighbours(self, table: Tensor) -> Tensor:
        """Return graph @ table."""
        return propagate(self.graph, table)

    def forward(self, table: Tensor) -> Tensor:
        raise NotImplementedError

    def layers(self, table: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Return the final table and per-layer (query, key): s(u,j) = sum of query[u] . key[j]."""
        final = self(table)
        return final, [(final, final)]
