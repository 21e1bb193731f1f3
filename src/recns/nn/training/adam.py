"""torch's fused Adam without its Optimizer class, which imports torch._dynamo at startup."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

STATE_NAMES = "exp_avg", "exp_avg_sq", "step"
BETA2 = 0.9
"""Steps are few and large, so the second moment must decay quickly."""
EPSILON = 1e-12
fused_adam = partial(adam, fused=True, amsgrad=False, weight_decay=0, maximize=False)


class Adam:
    """Each group needs "params" and, by the first step, "lr"."""

    def __init__(self, param_groups: list[dict[str, Any]], momentum: float) -> None:
        self.param_groups = param_groups
        self._update = partial(fused_adam, beta1=momentum, beta2=BETA2, eps=EPSILON)
        self.moments = {
            parameter: {
                name: parameter.new_zeros(() if name == "step" else parameter.shape)
                for name in STATE_NAMES
            }
            for group in param_groups
            for parameter in group["params"]
        }

    def get_state(self) -> dict[str, Tensor]:
        """Return the moment tensors, not copies, keyed by parameter index and name."""
        return {
            f"{index}/{name}": tensor
            for index, moments in enumerate(self.moments.values())
            for name, tensor in moments.items()
        }

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            parameters = [tensor for tensor in group["params"] if tensor.grad is not None]
            gradients = [parameter.grad for parameter in parameters]
            means, squares, steps = (
                [self.moments[parameter][name] for parameter in parameters] for name in STATE_NAMES
            )
            self._update(parameters, gradients, means, squares, [], steps, lr=group["lr"])
