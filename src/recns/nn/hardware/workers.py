"""Collective operations among the worker processes of a torchrun job. Rank 0 is the leader.

All workers must call every method, in the same order. Nothing is pickled.
"""

import atexit
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from recns.errors import RecnsError
from recns.io.archive import Arrays
from recns.kernels import Ints

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device, job: str) -> "ProcessGroup":
        """Initialize the group. `job` is a fingerprint of the inputs, equal for all workers."""
        if not dist.is_initialized():
            logger.info("Waiting for the other workers.")
            try:
                dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
            except (ValueError, RuntimeError) as error:
                raise RecnsError(
                    f"Cannot join the other workers. Start each with torchrun. ({error})"
                ) from None
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        workers = cls(dist.get_rank(), dist.get_world_size())
        differs = workers.broadcast_json([job, device.type]) != [job, device.type]
        if mismatch_count := int(workers.all_reduce(torch.tensor(int(differs)))):
            raise RecnsError(
                f"{mismatch_count} of the {workers.size} workers have other data, settings or "
                "devices than rank 0. Give each the same files and the same command."
            )
        return workers

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def get_shard(self, tensor: Tensor, dim: int = 0) -> Tensor:
        return tensor.tensor_split(self.size, dim)[self.rank]

    def gather_shards(self, shard: Tensor, dim: int, length: int) -> Tensor:
        """Invert `get_shard`, on the CPU. The result has size `length` along `dim`."""
        if self.size == 1:
            return shard.cpu()
        shape = *shard.shape[:dim], length, *shard.shape[dim + 1 :]
        result = torch.empty(shape, dtype=shard.dtype)
        for rank, target in enumerate(result.tensor_split(self.size, dim)):
            source = shard.contiguous() if rank == self.rank else shard.new_empty(target.shape)
            target.copy_(self.broadcast(rank, source))
        return result

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """All-reduce by summing, in target. It bypasses autograd, since d sum / d term is 1."""
        if self.size > 1:
            with _convert_errors():
                dist.all_reduce(tensor.detach())
        return tensor

    def all_reduce_gradients(self, module: torch.nn.Module) -> None:
        for parameter in module.parameters() if self.size > 1 else ():
            if parameter.requires_grad:
                if parameter.grad is None:  # another worker's shard may have a gradient
                    parameter.grad = torch.zeros_like(parameter)
                self.all_reduce(parameter.grad)

    def broadcast(self, rank: int, tensor: Tensor) -> Tensor:
        if self.size > 1:
            with _convert_errors():
                dist.broadcast(tensor, rank)
        return tensor

    def broadcast_json(self, value: Any) -> Any:
        """Return the leader's `value`, which must be JSON-serializable."""
        if self.size == 1:
            return value
        payload = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        payload = payload.clone().resize_(int(self.broadcast(0, torch.tensor(len(payload)))))
        return json.loads(self.broadcast(0, payload).numpy().tobytes())

    def broadcast_arrays(self, arrays: Arrays) -> Arrays:
        """Return the leader's `arrays`."""
        layout = {name: (array.shape, array.dtype.str) for name, array in arrays.items()}
        layout = self.broadcast_json(layout)
        if not self.is_leader:
            arrays = {name: np.empty(shape, dtype) for name, (shape, dtype) in layout.items()}
        for name in layout:
            self.broadcast(0, torch.from_numpy(arrays[name]))
        return arrays

    def map_sharded(
        self, function: Callable[[Ints], Sequence[NDArray[Any]]], users: Ints
    ) -> list[NDArray[Any]]:
        """Return function(users), whose arrays have a row per user. Each worker does a shard."""
        arrays = function(self.get_shard(torch.from_numpy(users)).numpy())
        shards = map(torch.from_numpy, arrays)
        return [self.gather_shards(shard, 0, len(users)).numpy() for shard in shards]


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # gloo and NCCL have no narrower common exception type
        raise RecnsError(
            "Another worker stopped, or cannot be reached. Repeat the command on every machine; "
            "training resumes from its last checkpoint. "
            f"({' '.join(str(error).split())})"
        ) from error
