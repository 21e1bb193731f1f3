"""Device selection, and transfer of arrays and ragged arrays to a device."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from recns.errors import RecnsError
from recns.kernels import Ints
from recns.kernels.matrices import allocate_matrix
from recns.kernels.ragged import RaggedArray
from recns.limits import NotEnoughMemoryError

logger = logging.getLogger(__name__)

CPU = torch.device("cpu")
HEADROOM_BYTES = 250_000_000
"""The GPU memory for a step's chunks, in addition to the job's tables."""


def choose_device(name: str | None, gpu_index: int | None = None) -> torch.device:
    """Without `name`, select a GPU if any. "cuda" means `gpu_index`, or the current one."""
    gpu_count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    name = str(name or ("cuda" if gpu_count else "cpu"))
    if name == "cpu":
        return CPU
    if not (match := re.fullmatch(r"cuda(?::([0-9]{1,2}))?", name)):
        raise RecnsError(f"Unknown device {name!r}. Choose cpu, cuda, or one GPU such as cuda:1.")
    if not gpu_count:
        raise RecnsError("torch finds no GPU. Install a CUDA build of it, or pass --device cpu.")
    if match[1] or gpu_index is None:
        gpu_index = int(match[1]) if match[1] else _get_current_gpu()
    if gpu_index >= gpu_count:
        raise RecnsError(
            f"There is no cuda:{gpu_index}, as torch finds {gpu_count} GPUs. Name one of those, "
            "start no more workers than there are GPUs, or pass --device cpu."
        )
    return torch.device("cuda", gpu_index)


def _get_current_gpu() -> int:
    """This query initializes CUDA. If that fails, `verify_device` reports the cause."""
    with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        return torch.cuda.current_device()
    return 0


def verify_device(device: torch.device, required_bytes: int, required: bool) -> torch.device:
    """Return `device` if it works and has enough memory, or else the CPU unless `required`."""
    required_bytes += HEADROOM_BYTES
    if device.type != "cuda" or not (problem := _find_gpu_problem(device, required_bytes)):
        return device
    if required:
        raise RecnsError(f"{device} {problem}. Choose another GPU, or pass --device cpu.")
    logger.warning("Using the CPU, as %s %s.", device, problem)
    return CPU


def _find_gpu_problem(gpu: torch.device, required_bytes: int) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the exception
            torch.ones(1, device=gpu).sum().item()
            cached_bytes = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
            free_bytes = torch.cuda.mem_get_info(gpu)[0] + cached_bytes
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        return f"does not work with this build of torch ({cause})"
    if free_bytes < required_bytes:
        return f"has {free_bytes / 1e9:.1f} GB free, but needs {required_bytes / 1e9:.1f} GB"
    return None


@contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Temporarily make `device` current, and convert out-of-memory errors to RecnsError."""
    try:
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            yield
    except torch.OutOfMemoryError:
        raise NotEnoughMemoryError(
            f"{device} ran out of memory. Pass --device cpu, lower encoder.dimensions, or split "
            "the work among GPUs with torchrun."
        ) from None
    except (MemoryError, RuntimeError) as error:  # torch has no narrower type for the host
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise NotEnoughMemoryError(
            "The host ran out of memory. Lower encoder.dimensions, or use a subset of the log."
        ) from None


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """On the CPU this shares the array's memory."""
    return torch.from_numpy(array).to(device)


def allocate_table(rows: int, width: int, device: torch.device = CPU) -> Tensor:
    """Allocate an uninitialized float32 table, aligned for the kernels on the CPU."""
    if device == CPU:
        return torch.from_numpy(allocate_matrix(rows, width))
    return torch.empty((rows, width), dtype=torch.float32, device=device)


class RaggedTensor(NamedTuple):
    """Row n is values[offsets[n] :][: lengths[n]]. The rows of a CSR matrix are sorted."""

    offsets: Tensor
    lengths: Tensor
    values: Tensor
    max_length: int

    @classmethod
    def from_arrays(cls, offsets: Ints, lengths: Ints, values: Ints, device: torch.device) -> Self:
        starts, sizes = (to_device(array.astype("int64"), device) for array in (offsets, lengths))
        return cls(starts, sizes, to_device(values, device), int(lengths.max(initial=0)))

    @classmethod
    def from_csr(cls, matrix: csr_array, device: torch.device) -> Self:
        rows = RaggedArray.from_csr(matrix)
        return cls.from_arrays(rows.offsets, rows.lengths, rows.values, device)

    def take(self, rows: Tensor) -> tuple["RaggedTensor", Tensor]:
        """Return the given `rows` without padding, and the new row index of each value."""
        lengths = self.lengths[rows]
        offsets, row_indices = lengths.cumsum(0) - lengths, torch.repeat_interleave(lengths)
        indices = (self.offsets[rows] - offsets).index_select(0, row_indices)
        indices += torch.arange(len(row_indices), device=row_indices.device)
        values = self.values.index_select(0, indices)
        return RaggedTensor(offsets, lengths, values, self.max_length), row_indices
