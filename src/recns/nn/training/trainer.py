"""The trainable parameters of one run, and the epochs and steps that optimize them."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recns.config.settings import Settings
from recns.data.interactions import InteractionMatrix
from recns.io.archive import Arrays, strip_prefix
from recns.kernels import Floats, Ints
from recns.kernels.matrices import reuse_allocations
from recns.kernels.ragged import RaggedArray
from recns.nn.batch import Batch
from recns.nn.components import CustomComponents
from recns.nn.hardware.devices import CPU, RaggedTensor, allocate_table, to_device
from recns.nn.hardware.workers import SINGLE_PROCESS, ProcessGroup
from recns.nn.losses import compute_losses
from recns.nn.ops.adjacency import ClickAdjacency
from recns.nn.seeding import RandomStream, get_generator
from recns.nn.training.adam import Adam
from recns.nn.training.gradient_accumulator import GradientAccumulator

CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 1 << 15, 1 << 18
"""The number of positives scored at a time, which bounds the memory of a step."""
INIT_STREAM, EPOCH_STREAM, SAMPLER_STREAM = range(3)


class Trainer(torch.nn.Module):
    """All randomness is determined by the seed and the epoch, so `get_state` suffices to resume.

    Workers shard either the table's columns, and sum their scores, or a step's positives, and sum
    their gradients. So one of `model_parallel` and `data_parallel` is `workers`, and the other is
    this process alone. Arrays passed in and out are always unsharded and on the host.
    """

    def __init__(
        self,
        feedback: InteractionMatrix,
        settings: Settings,
        components: CustomComponents,
        device: torch.device = CPU,
        workers: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        super().__init__()
        self.feedback, self.settings, self.components = feedback, settings, components
        self.device, self.workers = device, workers
        is_separable = settings.is_column_separable and workers.size <= settings.encoder.dimensions
        self.model_parallel = workers if is_separable else SINGLE_PROCESS
        self.data_parallel = SINGLE_PROCESS if is_separable else workers

        with self._seed_torch(RandomStream(settings.seed, INIT_STREAM)):
            self.table = torch.nn.Parameter(self._initialize_table())
            self.encoder, self.sampler = components.build(settings)
            for component in (self.encoder, self.sampler):
                component.runs_on = device
                component.prepare(feedback)
                component.to(device)
        weights = [*self.encoder.parameters(), *self.sampler.parameters()]
        groups = [
            {"params": [self.table], "lr_scale": 1},
            {"params": weights, "lr_scale": getattr(settings.encoder, "weight_rate", 1)},
        ]
        self.optimizer = Adam(groups, settings.momentum)

        users = RaggedArray.from_csr(feedback.clicks).row_indices
        self.edge_users = to_device(users, device)
        self.positives = RaggedTensor.from_csr(feedback.clicks, device)
        self.train_edges = np.flatnonzero(feedback.has_negatives[users]).astype(np.int32)
        batch_size = settings.batch_size or math.ceil(len(self.train_edges) / settings.steps)
        self.batch_size = min(batch_size, len(self.train_edges))
        self.steps = math.ceil(len(self.train_edges) / self.batch_size)
        self._prefetched: dict[int, tuple[RandomStream, Ints]] = {}

    def start_epoch(self, epoch: int) -> None:
        with self._seed_torch(RandomStream(self.settings.seed, SAMPLER_STREAM, epoch)):
            self.sampler.start_epoch(self.settings.seed, epoch)

    def run_epoch(self, epoch: int) -> float:
        """Train on every positive once, and return the mean loss. Epochs count from 0."""
        if self.device == CPU or epoch + 1 == self.settings.epochs:
            return self._run_steps(epoch)
        initargs = (numba.get_num_threads(),)
        with ThreadPoolExecutor(1, initializer=numba.set_num_threads, initargs=initargs) as pool:
            prefetch = pool.submit(self._prefetch_epoch, epoch + 1)
            loss = self._run_steps(epoch)
            prefetch.result()
        return loss

    def compute_gradients(self, edges: Tensor, rng: np.random.Generator) -> Tensor:
        """Set the gradients of mean(loss + l2/2 (|u|^2 + |v|^2 + |j|^2)), and return the loss.

        `edges` indexes the entries of `feedback.clicks`. The norms are those of `table`, and j is
        one of the negatives. The encoder runs once forward and once backward for all chunks.
        """
        graph: Any = getattr(self.encoder, "graph", None)
        masks_edges = self.settings.hide_batch and isinstance(graph, ClickAdjacency)
        counts = self.table.new_zeros(len(self.table))
        loss = self.table.new_zeros((), dtype=torch.float64)
        shard = self.data_parallel.get_shard(edges)
        chunk_size = CPU_CHUNK_SIZE if self.device == CPU else GPU_CHUNK_SIZE
        size, chunk_count = len(edges), math.ceil(len(shard) / chunk_size)
        with graph.mask_edges(edges) if masks_edges else nullcontext():
            outputs = self._encode_nodes()
            for chunk in shard.tensor_split(chunk_count) if chunk_count else ():
                loss += self._backpropagate(self._create_batch(chunk, outputs, rng), size, counts)
            outputs.backward()
        assert self.table.grad is not None
        self.table.grad.addcmul_(self.table.data, counts[:, None], value=self.settings.l2 / size)
        self.data_parallel.all_reduce_gradients(self)
        return self.data_parallel.all_reduce(loss)

    @torch.no_grad()
    def sample_negatives(self, edges: Ints) -> tuple[Batch, Tensor]:
        """Return the batch of `edges` and its sampled negatives, without a training step."""
        self.eval()
        self.start_epoch(0)
        stream = RandomStream(self.settings.seed, EPOCH_STREAM, 0)
        with self._seed_torch(stream):
            outputs = self._encode_nodes()
            batch = self._create_batch(to_device(edges, self.device), outputs, stream.rng)
            return batch, self.sampler(batch).items

    @torch.no_grad()
    def compute_embeddings(self) -> tuple[Floats, Floats]:
        """Return the final user and item embeddings."""
        self.eval()
        final = self._gather_columns(self.encoder(self.table))
        if self.table.is_cpu and np.may_share_memory(final, self.table.detach().numpy()):
            final = final.copy()
        return final[: self.feedback.n_users], final[self.feedback.n_users :]

    def parameter_arrays(self) -> Arrays:
        tensors = self.state_dict()
        return {name: self._gather_columns(tensor).copy() for name, tensor in tensors.items()}

    def load_parameters(self, arrays: Arrays) -> None:
        self.load_state_dict({name: self._shard_columns(array) for name, array in arrays.items()})

    def get_state(self) -> Arrays:
        """Return the parameters and the optimizer state. The next step may overwrite the arrays."""
        tensors = {f"parameters/{name}": value for name, value in self.state_dict().items()}
        tensors |= {f"adam/{name}": value for name, value in self.optimizer.get_state().items()}
        return {name: self._gather_columns(tensor) for name, tensor in tensors.items()}

    def load_state(self, arrays: Arrays) -> None:
        self.load_parameters(strip_prefix(arrays, "parameters/"))
        optimizer_state = self.optimizer.get_state()
        for name, array in strip_prefix(arrays, "adam/").items():
            optimizer_state[name].copy_(self._shard_columns(array))

    def _seed_torch(self, stream: RandomStream) -> AbstractContextManager[None]:
        return stream.seed_torch(self.device, bool(self.components))

    def _initialize_table(self) -> Tensor:
        """Sample the whole table on the CPU, so that it is equal for any device and workers."""
        encoder = self.settings.encoder
        table = allocate_table(self.feedback.n_users + self.feedback.n_items, encoder.dimensions)
        table.normal_(0, encoder.init_scale, generator=get_generator())
        if self.model_parallel.size == 1:
            return table.to(self.device)
        shard = self.model_parallel.get_shard(table, dim=1)
        return allocate_table(len(shard), shard.shape[1], self.device).copy_(shard)

    def _shard_columns(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        return self.model_parallel.get_shard(tensor, dim=1) if tensor.ndim == 2 else tensor

    def _gather_columns(self, tensor: Tensor) -> NDArray[Any]:
        """If columns are sharded, every matrix has the columns of `table`."""
        workers = self.model_parallel if tensor.ndim == 2 else SINGLE_PROCESS
        return workers.gather_shards(tensor.detach(), 1, self.settings.encoder.dimensions).numpy()

    def _shuffle_edges(self, epoch: int) -> tuple[RandomStream, Ints]:
        """Return the epoch's stream, and its batches concatenated, each sorted by user."""
        stream = RandomStream(self.settings.seed, EPOCH_STREAM, epoch)
        batch_indices = np.arange(len(self.train_edges), dtype=np.int32) // self.batch_size
        batch_indices = batch_indices.astype(np.min_scalar_type(batch_indices[-1]))
        stream.rng.shuffle(batch_indices)
        if self.data_parallel.size > 1:
            stream = RandomStream(self.settings.seed, EPOCH_STREAM, epoch, self.data_parallel.rank)
        return stream, self.train_edges[np.argsort(batch_indices, kind="stable")]

    def _prefetch_epoch(self, epoch: int) -> None:
        """Do the host's work for `epoch` while the GPU runs the previous one."""
        self._prefetched[epoch] = self._shuffle_edges(epoch)
        self.sampler.look_ahead(self.settings.seed, epoch)

    def _run_steps(self, epoch: int) -> float:
        self.train()
        prefetched = self._prefetched.pop(epoch, None)
        stream, shuffled = prefetched or self._shuffle_edges(epoch)
        batches, losses = to_device(shuffled, self.device).split(self.batch_size), []
        with self._seed_torch(stream), reuse_allocations():
            for step, edges in enumerate(batches, start=epoch * self.steps):
                decay = 1 - step / (self.settings.epochs * self.steps)
                for group in self.optimizer.param_groups:
                    group["lr"] = self.settings.learning_rate * decay * group["lr_scale"]
                losses.append(self.compute_gradients(edges, stream.rng) * len(edges))
                self.optimizer.step()
                self.zero_grad()
        for buffer in self.buffers():
            self.data_parallel.broadcast(0, buffer)
        return float(sum(losses)) / len(self.train_edges)

    def _encode_nodes(self) -> GradientAccumulator:
        if self.sampler.needs_layers:
            return GradientAccumulator(self.feedback.n_users, *self.encoder.layers(self.table))
        return GradientAccumulator(self.feedback.n_users, self.encoder(self.table), [])

    def _create_batch(
        self, edges: Tensor, outputs: GradientAccumulator, rng: np.random.Generator
    ) -> Batch:
        pairs = self.edge_users.index_select(0, edges), self.positives.values.index_select(0, edges)
        tables = outputs.final, outputs.layers
        return Batch(*pairs, *tables, self.feedback, rng, self.positives, self.model_parallel)

    def _backpropagate(self, batch: Batch, batch_size: int, node_counts: Tensor) -> Tensor:
        """Accumulate a chunk's gradients, and add its L2-regularized nodes to `node_counts`."""
        losses, negatives = self._compute_losses(batch)
        loss = losses.sum() / batch_size
        loss.backward()
        negative = negatives[:, int(batch.rng.integers(negatives.shape[1]))]
        nodes = torch.cat([batch.users, self.feedback.n_users + torch.cat([batch.items, negative])])
        node_counts.index_add_(0, nodes, node_counts.new_ones(len(nodes)))
        return loss.detach()

    def _compute_losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        negatives, settings = self.sampler(batch), self.settings.loss
        scores = batch.score(negatives.items) if negatives.scores is None else negatives.scores
        auxiliary = [*filter(None, (negatives.pseudo_positive, negatives.weak_positive))]
        positives = torch.stack([batch.positive, *(score for _, score in auxiliary)])
        losses, *auxiliary_losses = compute_losses(settings, positives, scores, negatives.weights)
        for (weight, _), auxiliary_loss in zip(auxiliary, auxiliary_losses, strict=True):
            losses = losses + weight * auxiliary_loss
        return losses, negatives.items
