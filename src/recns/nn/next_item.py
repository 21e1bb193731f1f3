"""Embeddings that predict a user's next item from their most recent items, in order.

    P(next is j) ~ exp(10 cos(q, t_j)),  q = sum over the recent items i of 0.7^recency_rank(i) c_i

The target embedding t_i is an item's id embedding plus those of its terms, so that items with
similar text share parameters. The context embedding is c_i = (t_i + o_i) @ M, for an offset o_i
and a projection M. Negatives come from RecNS's regions.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from recns.config import losses, samplers
from recns.config.settings import Settings
from recns.data.histories import RECENCY_DECAY, UserHistories
from recns.data.interactions import InteractionMatrix
from recns.io.archive import Arrays
from recns.kernels import Floats, Ints
from recns.kernels.matrices import normalize_rows
from recns.kernels.ragged import RaggedArray
from recns.kernels.vector_index import VectorIndex
from recns.nn.batch import Batch, Tables
from recns.nn.fold_in import CONTEXT_LENGTH
from recns.nn.hardware.devices import CPU, RaggedTensor
from recns.nn.losses import compute_losses
from recns.nn.ops.products import score_pairs
from recns.nn.samplers.recns import RecNS
from recns.nn.training.adam import Adam

STEPS_PER_EPOCH, MAX_BATCH_SIZE = 30, 4096
"""An epoch of a large log covers a sample of its events."""
NEGATIVE_COUNT, LOGIT_SCALE, LOSS = 48, 10, losses.Softmax(margin=2)
LEARNING_RATE, PROJECTION_LEARNING_RATE, WEIGHT_DECAY, TERM_WEIGHT_DECAY = 0.05, 0.003, 1, 0.1
INIT_SCALE, CONTEXT_DROPOUT = 0.02, 0.1
Batches = Iterator[tuple[csr_array, Ints]]


class NextItemModel(torch.nn.Module):
    def __init__(self, table: Floats, offsets: Floats, projection: Floats, item_terms: csr_array):
        super().__init__()
        term_table = np.zeros((item_terms.shape[1], len(projection)), np.float32)
        arrays = map(torch.from_numpy, (table, offsets, projection.copy(), term_table))
        self.table, self.offsets, self.projection, self.term_table = map(torch.nn.Parameter, arrays)
        self.item_terms = item_terms

    def forward(self, items: Ints) -> Tensor:
        """Return the target embeddings t of `items`."""
        embeddings = self.table.index_select(0, torch.from_numpy(items))
        if not self.item_terms.nnz:
            return embeddings
        return embeddings + _SparseMatmul.apply(self.term_table, self.item_terms[items])

    def compute_loss(self, contexts: csr_array, candidates: Ints) -> Tensor:
        """`contexts` is rows x items. A row of `candidates` is the next item, then its negatives.

        Only the embeddings of the items in the batch are computed.
        """
        in_batch = np.zeros(len(self.table), bool)
        in_batch[contexts.indices] = in_batch[candidates] = True
        targets, local_indices = self(in_batch.nonzero()[0]), in_batch.cumsum(dtype=np.int32) - 1
        local_csr = contexts.data, local_indices[contexts.indices], contexts.indptr
        sums = _SparseMatmul.apply(targets, csr_array(local_csr, (len(candidates), len(targets))))
        sums = sums + _SparseMatmul.apply(self.offsets, contexts)
        queries, keys = LOGIT_SCALE * normalize(sums @ self.projection), _Normalize.apply(targets)
        columns = torch.from_numpy(local_indices[candidates])
        scores = score_pairs(queries, keys, torch.arange(len(queries)), columns)
        return compute_losses(LOSS, scores[:, 0], scores[:, 1:]).mean()


def train_next_item_embeddings(
    histories: UserHistories,
    feedback: InteractionMatrix,
    item_terms: csr_array,
    settings: Settings,
    warm_start: Arrays,
    epochs: float,
) -> tuple[tuple[Floats, Floats], Arrays]:
    """Return (c, t), with a row for each item id, and the `warm_start` for a later run.

    The large tables are popped from `warm_start`, which frees their memory.
    """
    rng = np.random.default_rng([settings.seed, len(histories.events)])
    initial = _initialize_parameters(warm_start, feedback, settings.encoder.dimensions, rng)
    model = NextItemModel(*initial, item_terms[feedback.event_item_indices[: feedback.n_items]])
    batches = _generate_batches(histories, feedback, settings, rng)
    _optimize_model(model, batches, math.ceil(epochs * STEPS_PER_EPOCH), 0.5 if warm_start else 1)

    with torch.no_grad():
        targets = feedback.scatter_item_rows(model(np.arange(feedback.n_items)).numpy())
    offsets = feedback.scatter_item_rows(model.offsets.detach().numpy())
    projection = model.projection.detach().numpy()
    del model, initial, batches
    parameters = {"own": targets, "offsets": offsets, "turn": projection}  # names in model files
    return ((targets + offsets) @ projection, normalize_rows(targets)), parameters


def _initialize_parameters(
    warm_start: Arrays, feedback: InteractionMatrix, width: int, rng: Generator
) -> tuple[Floats, Floats, Floats]:
    table = rng.normal(0, INIT_SCALE, (feedback.n_items, width)).astype(np.float32)
    if not warm_start:
        return table, np.zeros_like(table), np.eye(width, dtype=np.float32)
    saved, offsets = (feedback.gather_item_rows(warm_start.pop(key)) for key in ("own", "offsets"))
    return np.where(saved.any(axis=1, keepdims=True), saved, table), offsets, warm_start["turn"]


def _generate_batches(
    histories: UserHistories, feedback: InteractionMatrix, settings: Settings, rng: Generator
) -> Batches:
    """Yield the arguments of `compute_loss` forever, unless no user has two positives."""
    sequences = histories.sequences.filter(histories.events.clicked)
    items = np.argsort(feedback.event_item_indices).astype(np.int32)[sequences.values]
    users, positives = sequences.row_indices, RaggedTensor.from_csr(feedback.clicks, CPU)
    examples = np.flatnonzero((sequences.positions > 0) & feedback.has_negatives[users])
    batch_size = min(MAX_BATCH_SIZE, math.ceil(len(examples) / STEPS_PER_EPOCH))
    recency_weights = RECENCY_DECAY ** np.arange(CONTEXT_LENGTH, dtype=np.float32)

    shares = getattr(settings.sampler, "shares", samplers.Shares(intermediate=0, catalogue=1))
    sampler = RecNS(samplers.RecNS(negatives=NEGATIVE_COUNT, selection="off", shares=shares))
    sampler.prepare(feedback)
    sampler.start_epoch(settings.seed, 0)
    empty_tables = Tables(torch.empty(0), torch.empty(0))  # candidate sampling uses no embedding
    while batch_size:
        rows = np.sort(rng.choice(examples, batch_size, replace=False, shuffle=False))
        indices = rows[:, None] - 1 - np.arange(CONTEXT_LENGTH)
        mask = indices >= sequences.offsets[users[rows], None]
        mask &= rng.random(mask.shape) > CONTEXT_DROPOUT
        offsets, columns = RaggedArray.from_lengths(mask.sum(axis=1), items[indices[mask]])
        weights = np.broadcast_to(recency_weights, mask.shape)[mask]
        contexts = csr_array((weights, columns, offsets), (batch_size, feedback.n_items))
        pairs = torch.from_numpy(users[rows]), torch.from_numpy(items[rows])
        batch = Batch(*pairs, empty_tables, (), feedback, rng, positives)
        yield contexts, np.column_stack([items[rows], sampler.sample_candidates(batch).numpy()])


def _optimize_model(model: NextItemModel, batches: Batches, steps: int, lr_scale: float) -> None:
    groups: list[dict[str, Any]] = [
        {"params": [model.table, model.offsets], "base_lr": LEARNING_RATE, "decay": WEIGHT_DECAY},
        {"params": [model.term_table], "base_lr": LEARNING_RATE, "decay": TERM_WEIGHT_DECAY},
        {"params": [model.projection], "base_lr": PROJECTION_LEARNING_RATE, "decay": 0},
    ]
    optimizer = Adam(groups, momentum=0.8)
    for step, batch in enumerate(islice(batches, steps)):
        model.compute_loss(*batch).backward()
        for group in groups:
            group["lr"] = lr_scale * group["base_lr"] * (1 - step / steps)
            for parameter in group["params"]:
                parameter.data *= 1 - group["lr"] * group["decay"]
        optimizer.step()
        model.zero_grad()


class _Normalize(torch.autograd.Function):
    """`normalize` with a faster backward pass: torch's takes a third of a step."""

    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(table, dim=1, keepdim=True).clamp_(min=1e-12)
        normalized = table / norms
        ctx.save_for_backward(normalized, norms)
        return normalized

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        normalized, norms = ctx.saved_tensors
        radial = torch.linalg.vecdot(gradient, normalized)[:, None]
        return torch.addcmul(gradient, normalized, radial, value=-1).div_(norms)


class _SparseMatmul(torch.autograd.Function):
    """matrix @ table, for a sparse matrix of any shape."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, matrix: csr_array) -> Tensor:
        ctx.matrix = matrix
        index, rows = VectorIndex(table.detach().numpy()), RaggedArray.from_csr(matrix)
        return torch.from_numpy(index.sum_vectors(rows, matrix.data[:, None])[:, 0])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SparseMatmul.apply(gradient, ctx.matrix.T.tocsr()), None
