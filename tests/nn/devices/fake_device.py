"""A torch device that computes on the CPU, and is as strict as a GPU about where tensors live.

It refuses to mix its tensors with the host's, gives no NumPy view, and records what goes back to
the host. It shows that the code for a GPU is right, and says nothing of CUDA itself or of speed.
"""

import torch
from torch.utils import _pytree as tree
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing

aten = torch.ops.aten
host_copy_sizes = []
"""The number of elements in each copy to the host."""


class Backend(backend_registration._DummyBackendModule):
    """Random numbers come from the CPU's generator, which recns seeds and restores itself."""

    def get_rng_state(self, device):
        return None

    def set_rng_state(self, state, device):
        pass

    def manual_seed(self, seed):
        pass


backend_registration._setup_privateuseone_for_python_backend("fakedevice", Backend())
DEVICE = torch.device("fakedevice", 0)


class FakeDeviceTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, **layout, dtype=host.dtype, device=DEVICE
        )
        tensor.host = host
        return tensor

    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner, context, size, stride):
        return FakeDeviceTensor(inner["host"])

    def __repr__(self):
        return f"FakeDeviceTensor({self.host})"

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run_operator(operator, *args, **kwargs or {})


def run_operator(operator, *args, **kwargs):
    for value in tree.tree_leaves((args, kwargs)):
        on_host = isinstance(value, torch.Tensor) and not isinstance(value, FakeDeviceTensor)
        if on_host and value.ndim and operator is not aten.copy_.default:
            raise RuntimeError(f"{operator} was given tensors on two devices.")
    host_args, host_kwargs = tree.tree_map_only(
        FakeDeviceTensor, lambda tensor: tensor.host, (args, kwargs)
    )
    if "device" in kwargs:
        host_kwargs["device"] = torch.device("cpu")
    result = operator(*host_args, **host_kwargs)
    if operator is aten.copy_.default and not isinstance(args[0], FakeDeviceTensor):
        host_copy_sizes.append(result.numel())
        return args[0]
    if (kwargs.get("device") or DEVICE).type == "cpu":
        host_copy_sizes.append(result.numel())
        return result
    if result is None:
        return None
    result = tree.tree_map_only(torch.Tensor, FakeDeviceTensor, result)
    return return_and_correct_aliasing(operator, args, kwargs, result)


library = torch.library.Library("aten", "IMPL")
for operator in (aten.empty.memory_format, aten.empty_strided.default):
    library.impl(
        operator, lambda *a, operator=operator, **k: run_operator(operator, *a, **k), "PrivateUse1"
    )
for operator in (aten.arange.default, aten.rand.default, aten.randint.default):
    library.impl(
        operator, lambda *a, operator=operator, **k: run_operator(operator, *a, **k), "PrivateUse1"
    )
