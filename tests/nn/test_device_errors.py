import contextlib

import numpy as np
import pytest
import torch

import recns
from recns import limits
from recns.nn.hardware import devices, workers
from recns.nn.hardware.runtime import configure_process


@pytest.mark.parametrize("library", [torch, np])
def test_host_out_of_memory_raises_a_recns_error(library):
    with pytest.raises(limits.NotEnoughMemoryError), devices.use_device(devices.CPU):
        library.empty(2**57)


@pytest.fixture
def gpu(monkeypatch):
    """One GPU with 2 GB free, and 1 GB more in torch's cache."""
    return_values = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "mem_get_info": (2e9, 8e9),
        "memory_reserved": 1.5e9,
        "memory_allocated": 0.5e9,
        "device": contextlib.nullcontext(),
    }
    for function, value in return_values.items():
        monkeypatch.setattr(torch.cuda, function, lambda *_, value=value: value)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))


def select_device(name, **keywords):
    with configure_process(None, name, **keywords) as device:
        return str(device)


@pytest.mark.parametrize(
    ("required_bytes", "cause"), [(4e9, "has 3.0 GB free"), (0, "no kernel image")]
)
def test_unusable_gpu_falls_back_or_raises(gpu, monkeypatch, caplog, required_bytes, cause):
    def raise_unsupported(*_, **__):
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nSearch for it")

    assert select_device(None, required_bytes=2.5e9) == "cuda:0"
    if not required_bytes:
        monkeypatch.setattr(torch, "ones", raise_unsupported)
        monkeypatch.setattr(torch.cuda, "current_device", raise_unsupported)
    assert select_device(None, required_bytes=required_bytes) == "cpu"
    (line,) = "\n".join(caplog.messages).splitlines()
    assert cause in line
    for name, gpu_index in (("cuda", None), (None, 0)):
        with pytest.raises(recns.RecnsError, match=f"{cause}.*--device cpu"):
            select_device(name, gpu_index=gpu_index, required_bytes=required_bytes)


def test_distributed_error_keeps_its_message(monkeypatch):
    def raise_error(_):
        raise torch.distributed.DistBackendError("NCCL error\nDuplicate GPU detected")

    monkeypatch.setattr(torch.distributed, "all_reduce", raise_error)
    with pytest.raises(recns.RecnsError, match="NCCL error Duplicate GPU detected"):
        workers.ProcessGroup(0, 2).all_reduce(torch.ones(1))
