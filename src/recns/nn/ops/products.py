"""The two expensive differentiable operations: graph propagation and pair scoring."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recns.errors import RecnsError
from recns.nn.ops.adjacency import Adjacency
from recns.nn.ops.compiled import products as kernels
from recns.nn.ops.compiled import use_cpu_kernel

MAX_GATHER_SIZE = 1 << 27
"""The maximum number of floats that a GPU gathers at a time."""
Tensors = tuple[Tensor, ...]


def propagate(graph: Adjacency, table: Tensor, weights: Sequence[float] = (0, 1)) -> Tensor:
    """Return the sum over l of weights[l] * A^l @ table. The default is one hop, A @ table."""
    if len(table) != graph.matrix.shape[0]:
        raise RecnsError(f"The table has {len(table)} rows for {graph.matrix.shape[0]} nodes.")
    if len(weights) == 1:
        return weights[0] * table
    return _Propagate.apply(table.float(), graph, weights)


def score_pairs(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """scores[b, t] = left[rows[b]] . right[columns[b, t]]. No gathered embedding is saved."""
    if columns.ndim != 2 or len(columns) != len(rows) or left.shape[1] != right.shape[1]:
        raise RecnsError(f"Expected items of shape [{len(rows)}, n], not {list(columns.shape)}.")
    indices = _validate_indices(rows, len(left)), _validate_indices(columns, len(right))
    return _ScorePairs.apply(left.float(), right.float(), *indices)


def _validate_indices(indices: Tensor, bound: int) -> Tensor:
    """The CPU kernels have no bounds checks, and a custom sampler can pass any index."""
    if indices.is_cpu and indices.numel():
        low, high = indices.numpy().min(), indices.numpy().max()
        if not 0 <= low <= high < bound:
            raise RecnsError(f"Indices must be in the range 0 to {bound - 1}, not {low} to {high}.")
    return indices.int()


class _Propagate(torch.autograd.Function):
    """Linear, so the backward pass is the forward pass with the transpose and saves nothing."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, graph: Adjacency, weights: Sequence[float]) -> Tensor:
        ctx.graph, ctx.weights = graph, weights
        return _evaluate_polynomial(graph, table, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _evaluate_polynomial(ctx.graph.transposed, gradient, ctx.weights), None, None


def _evaluate_polynomial(graph: Adjacency, table: Tensor, weights: Sequence[float]) -> Tensor:
    """Compute `propagate` by Horner's method."""
    result = table = table.contiguous()
    scale = float(weights[-1])
    for weight in reversed(weights[:-1]):
        result, scale = _multiply_add(graph.csr_tensors, scale, result, float(weight), table), 1.0
    return result


class _ScorePairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.tables, ctx.indices = (left, right), (rows, columns)
        return _compute_scores(left, right, rows, columns)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # An existing gradient of a leaf is accumulated in place, as autograd would do next. That
        # avoids allocating a table of zeros for each chunk of a batch.
        (left, right), (rows, columns) = ctx.tables, ctx.indices
        left_grad = _get_leaf_gradient(left)
        right_grad = None if left is right else _get_leaf_gradient(right)
        left_sum = left.new_zeros(left.shape) if left_grad is None else left_grad
        right_sum = right.new_zeros(right.shape) if right_grad is None else right_grad
        _accumulate_gradients((left, right), rows, columns, gradient, (left_sum, right_sum))
        left_result = left_sum if left_grad is None else None
        return left_result, right_sum if right_grad is None else None, None, None


def _get_leaf_gradient(table: Tensor) -> Tensor | None:
    return table.grad if table.is_leaf and table.is_contiguous() else None


@use_cpu_kernel(kernels.multiply_sparse)
def _multiply_add(csr: Tensors, alpha: float, table: Tensor, beta: float, addend: Tensor) -> Tensor:
    """Return alpha * A @ table + beta * addend, where `csr` is A's (offsets, columns, weights)."""
    offsets, columns, weights = csr
    product = embedding_bag(columns, table, offsets[:-1], mode="sum", per_sample_weights=weights)
    return product.mul_(alpha).add_(addend, alpha=beta)


@use_cpu_kernel(kernels.compute_scores)
def _compute_scores(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    scores = left.new_empty(columns.shape)
    for block in _split_blocks(columns, left.shape[1]):
        scores[block] = (right[columns[block]] * left[rows[block], None]).sum(dim=2)
    return scores


@use_cpu_kernel(kernels.accumulate_gradients)
def _accumulate_gradients(
    tables: Tensors, rows: Tensor, columns: Tensor, gradient: Tensor, sums: Tensors
) -> None:
    """Add the gradients of `score_pairs` with respect to the two `tables` to `sums`."""
    (left, right), (left_sum, right_sum) = tables, sums
    for block in _split_blocks(columns, left.shape[1]):
        weights = gradient[block, :, None]
        left_sum.index_add_(0, rows[block], (weights * right[columns[block]]).sum(dim=1))
        right_terms = weights * left[rows[block], None]
        right_sum.index_add_(0, columns[block].flatten(), right_terms.flatten(end_dim=1))


def _split_blocks(columns: Tensor, width: int) -> Iterator[slice]:
    size = max(1, MAX_GATHER_SIZE // max(1, columns.shape[1] * width))
    return (slice(start, start + size) for start in range(0, len(columns), size))
