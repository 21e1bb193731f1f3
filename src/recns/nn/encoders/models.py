"""The built-in encoders. In formulas, [a; b] is concatenation and * is the elementwise product.

The attribute names of layers are the parameter names in model files.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from recns.config import encoders
from recns.data.interactions import InteractionMatrix
from recns.nn.encoders.base import Encoder
from recns.nn.graph.random_walks import compute_visit_weights
from recns.nn.ops.adjacency import Adjacency, ClickAdjacency
from recns.nn.ops.products import propagate
from recns.nn.seeding import get_generator

INITIAL_SELF_WEIGHT = 0.2
"""The initial weight of a node's own embedding, relative to its neighbours' aggregate."""
DROPOUT_MASK_COUNT = 1024
"""Rows share this many dropout masks, because torch generates random numbers slowly."""


class MF(Encoder):
    """Matrix factorisation: the embedding table is the output."""

    def forward(self, table: Tensor) -> Tensor:
        return table


class LightGCN(Encoder):
    """The mean of E^l = (D^-1/2 A D^-1/2)^l E over l = 0 or 1 .. L (He et al., 2020)."""

    def __init__(self, settings: encoders.LightGCN) -> None:
        super().__init__()
        weight = 1 / (settings.layers + settings.layer_zero)
        self.layer_weights = [weight * settings.layer_zero] + [weight] * settings.layers

    def forward(self, table: Tensor) -> Tensor:
        return propagate(self.graph, table, self.layer_weights)

    def layers(self, table: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        outputs = [self.layer_weights[-1] * table]
        for _ in self.layer_weights[1:]:
            outputs.append(self.neighbours(outputs[-1]))
        outputs = outputs if self.layer_weights[0] else outputs[1:]
        final = sum(outputs[1:], outputs[0])
        return final, [(final, output) for output in outputs]


class NGCF(Encoder):
    """[E^0; ...; E^L] with E' = LeakyReLU((S + E) W1 + (S * E) W2) (Wang et al., 2019).

    S = D^-1/2 A D^-1/2 E. As in the authors' code, each E' passes through dropout, and its rows
    are normalized in the output.
    """

    def __init__(self, settings: encoders.NGCF) -> None:
        super().__init__()
        width, self.dropout = settings.dimensions, settings.dropout
        self.output_norm = (settings.scale / settings.layers) ** 0.5
        self.sums = _create_layers(settings.layers, torch.eye(width))
        self.products = _create_layers(settings.layers, torch.zeros(width, width))

    def forward(self, table: Tensor) -> Tensor:
        return self.layers(table)[0]

    def layers(self, table: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        outputs = [table]
        for sum_layer, product_layer in zip(self.sums, self.products, strict=True):
            aggregate = self.neighbours(table)
            table = sum_layer(aggregate + table) + product_layer(aggregate * table)
            table = leaky_relu(table, 0.2, inplace=True)
            if self.training and self.dropout:
                table = table * self._sample_dropout_mask(table)
            outputs.append(_normalize_rows(table, self.output_norm))
        return torch.cat(outputs, dim=1), [(output, output) for output in outputs]

    def _sample_dropout_mask(self, table: Tensor) -> Tensor:
        device, generator = table.device, get_generator()
        uniform = torch.rand(DROPOUT_MASK_COUNT, table.shape[1], device=device, generator=generator)
        masks = (uniform >= self.dropout) / (1 - self.dropout)
        indices = torch.randint(len(masks), (len(table),), device=device, generator=generator)
        return masks.index_select(0, indices)


class GraphSAGE(Encoder):
    """h' = [h W_own; mean of the neighbours' h W_near], with ReLU between layers.

    The output rows are normalized. The RecNS authors' code calls this PinSage. It aggregates all
    neighbours instead of a sample (Hamilton et al., 2017).
    """

    def __init__(self, settings: encoders.GraphSAGE) -> None:
        super().__init__()
        self.output_norm = settings.scale**0.5
        identity, split = torch.eye(settings.dimensions), (settings.dimensions + 1) // 2
        self.own = _create_layers(settings.layers, INITIAL_SELF_WEIGHT * identity[split:])
        self.near = _create_layers(settings.layers, identity[:split])

    def prepare(self, feedback: InteractionMatrix) -> None:
        self.graph = ClickAdjacency(feedback.clicks, power=1, device=self.runs_on)

    def forward(self, table: Tensor) -> Tensor:
        layers = zip(self.own, self.near, strict=True)
        for depth, (self_layer, neighbour_layer) in enumerate(layers):
            table = table.relu() if depth else table
            table = torch.cat([self_layer(table), neighbour_layer(self.neighbours(table))], dim=1)
        return _normalize_rows(table, self.output_norm)


class PinSage(Encoder):
    """z = G2 ReLU(G1 h + g) after layers of h' = normalize(ReLU(W [h; m] + w)) (Ying et al., 2018).

    m = sum over y of a_y ReLU(Q h_y + q), where y ranges over the nodes that random walks visit
    most, and a_y is the fraction of those visits that y received.
    """

    def __init__(self, settings: encoders.PinSage) -> None:
        super().__init__()
        self.settings, identity = settings, torch.eye(settings.dimensions)
        update_weight = torch.cat([INITIAL_SELF_WEIGHT * identity, identity], dim=1)
        self.messages = _create_layers(settings.layers, identity, bias=True)
        self.updates = _create_layers(settings.layers, update_weight, bias=True)
        self.hidden = _create_layers(1, identity, bias=True)[0]
        self.output = _create_layers(1, settings.scale**0.5 * (identity - 1 / len(identity)))[0]

    def prepare(self, feedback: InteractionMatrix) -> None:
        edges = ClickAdjacency(feedback.clicks).edges
        walk_settings = self.settings.walks, self.settings.walk_length, self.settings.neighbours
        key = int(torch.randint(2**62, (), generator=get_generator()))
        self.graph = Adjacency(compute_visit_weights(edges, *walk_settings, key), self.runs_on)

    def forward(self, table: Tensor) -> Tensor:
        for message_layer, update_layer in zip(self.messages, self.updates, strict=True):
            aggregate = self.neighbours(message_layer(table).relu_())
            table = _normalize_rows(update_layer(torch.cat([table, aggregate], dim=1)).relu_())
        return self.output(self.hidden(table).relu_())


def _normalize_rows(table: Tensor, norm: float = 1) -> Tensor:
    """Scale each row to L2 norm `norm`. A zero row stays zero."""
    return table * (norm / torch.linalg.vector_norm(table, dim=1, keepdim=True).clamp(min=1e-6))


def _create_layers(count: int, weight: Tensor, bias: bool = False) -> nn.ModuleList:
    """Create linear layers initialized to `weight`, so that an encoder starts as mean aggregation.

    From a random initialization, the few large steps of a run would be spent on learning that.
    """
    layers = [nn.utils.skip_init(nn.Linear, *weight.shape[::-1], bias=bias) for _ in range(count)]
    for layer in layers:
        layer.weight.data.copy_(weight)
        if bias:
            nn.init.zeros_(layer.bias)
    return nn.ModuleList(layers)
