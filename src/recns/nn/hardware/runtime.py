"""Process-wide settings for training. The caller's settings are restored afterwards."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from recns.kernels.threads import limit_threads
from recns.nn.components import CustomComponents
from recns.nn.hardware.devices import CPU, choose_device, use_device, verify_device

ENVIRONMENT = {
    # Page faults on fresh tensors otherwise take over half of an NGCF step. torch reads this
    # when it allocates its first tensor.
    "THP_MEM_ALLOC_ENABLE": "1",
    # threadpoolctl needs this, and would set it permanently.
    "KMP_DUPLICATE_LIB_OK": "True",
}


@contextmanager
def configure_process(
    threads: int | None,
    device: str | None,
    *components: CustomComponents,
    gpu_index: int | None = None,
    required_bytes: int = 0,
) -> Iterator[torch.device]:
    """Configure a job that uses about `required_bytes` of device memory, and yield its device.

    Custom `components` may assume the CPU, so they get a GPU only on request. A distributed
    worker, which has the GPU index `gpu_index`, never falls back to the CPU.
    """
    name = device or ("cpu" if any(components) else None)
    with _set_environment(), use_threads(threads), _use_torch_defaults():
        required = name is not None or gpu_index is not None
        selected = verify_device(choose_device(name, gpu_index), required_bytes, required)
        with use_device(selected):
            yield selected


@contextmanager
def use_threads(threads: int | None) -> Iterator[None]:
    """Temporarily set the thread count of torch, Numba and NumPy."""
    from threadpoolctl import threadpool_limits  # its import sets KMP_DUPLICATE_LIB_OK

    previous_count = torch.get_num_threads()
    with limit_threads(previous_count if threads is None else threads) as thread_count:
        torch.set_num_threads(thread_count)
        try:
            with threadpool_limits(thread_count, "blas"):
                yield
        finally:
            torch.set_num_threads(previous_count)


@contextmanager
def _set_environment() -> Iterator[None]:
    added_names = ENVIRONMENT.keys() - os.environ.keys()
    os.environ.update({name: ENVIRONMENT[name] for name in added_names})
    try:
        yield
    finally:
        for name in added_names:
            os.environ.pop(name, None)


@contextmanager
def _use_torch_defaults() -> Iterator[None]:
    """Enable gradients and default to float32 on the CPU, whatever the caller has set."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield
