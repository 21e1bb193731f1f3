"""Detaches the encoder's outputs, so that a batch's chunks share one backward pass through it."""

from typing import Any

import torch
from torch import Tensor

from recns.nn.batch import Tables
from recns.nn.hardware.devices import allocate_table


class GradientAccumulator:
    """The encoder's outputs as leaf tensors, which accumulate gradients until `backward`."""

    def __init__(self, user_count: int, final: Tensor, layers: list[tuple[Tensor, Tensor]]) -> None:
        self.gradients: dict[Tensor, Tensor] = {}
        users, items = slice(user_count), slice(user_count, None)
        self.final, *self.layers = (
            Tables(self._create_leaf(query, users), self._create_leaf(key, items))
            for query, key in [(final, final), *layers]
        )

    def backward(self) -> None:
        """Backpropagate through the encoder. The leaves are freed first, to lower peak memory."""
        root = torch.stack([_InjectGradient.apply(*pair) for pair in self.gradients.items()]).sum()
        del self.gradients, self.final, self.layers
        root.backward()

    def _create_leaf(self, table: Tensor, rows: slice) -> Tensor:
        if table not in self.gradients:
            self.gradients[table] = allocate_table(len(table), table.shape[1], table.device).zero_()
        leaf = table.detach()[rows].contiguous().requires_grad_()
        leaf.grad = self.gradients[table][rows]
        return leaf


class _InjectGradient(torch.autograd.Function):
    """A scalar with a given gradient. `Tensor.backward(gradient)` would import SymPy."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = [gradient]
        return table.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.gradient.pop(), None
