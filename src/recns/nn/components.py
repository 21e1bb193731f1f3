"""The encoder and the sampler of a run: built-in ones named in the settings, or custom objects."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from recns.config.settings import Settings
from recns.errors import RecnsError
from recns.kernels.ragged import find_entries
from recns.nn.batch import Batch, Negatives
from recns.nn.encoders import ENCODERS, Encoder
from recns.nn.samplers import SAMPLERS, Sampler

MAX_POSITIVE_ROWS = 64
"""A sampler is rejected if this many first rows hold only positives. Fewer may do so by chance."""


@dataclass(frozen=True)
class CustomComponents:
    """A user-defined encoder or sampler. Each run trains a copy."""

    encoder: Encoder | None = None
    sampler: Sampler | None = None

    @classmethod
    def pop_from(cls, overrides: dict[str, Any]) -> "CustomComponents":
        """Remove the custom objects from `overrides`, replacing each with the name "custom"."""
        components: dict[str, Any] = {}
        for name, base_class in (("encoder", Encoder), ("sampler", Sampler)):
            if isinstance(overrides.get(name), base_class):
                components[name], overrides[name] = overrides[name], "custom"
        return cls(**components)

    def __bool__(self) -> bool:
        return self.encoder is not None or self.sampler is not None

    def build(self, settings: Settings) -> tuple[Encoder, Sampler]:
        encoder = _build_component(self.encoder, ENCODERS, settings.encoder)
        sampler = _build_component(self.sampler, SAMPLERS, settings.sampler)
        if self.sampler is not None:
            sampler.register_forward_hook(_NegativesValidator())
        return encoder, sampler

    def get_fingerprint_inputs(self) -> list[object]:
        """Return what identifies the custom objects: scalar attributes and `forward` bytecode."""
        inputs: list[object] = []
        for component in filter(None, (self.encoder, self.sampler)):
            code = type(component).forward.__code__
            values = [*vars(component).items(), *enumerate(code.co_consts)]
            inputs += [component, code.co_code, code.co_names]
            inputs += [pair for pair in values if isinstance(pair[1], int | float | str)]
        return inputs


def _build_component(custom: Any, registry: dict[str, Any], settings: Any) -> Any:
    if custom is not None:
        return copy.deepcopy(custom)
    if settings.name not in registry:
        raise RecnsError("The settings name a custom sampler or encoder. Pass it to recns.fit.")
    return registry[settings.name](settings)


class _NegativesValidator:
    """A forward hook that validates the output of a custom sampler."""

    positive_row_count, has_seen_negative = 0, False

    def __call__(self, sampler: Sampler, inputs: tuple[Batch], negatives: object) -> None:
        if problem := self._find_problem(inputs[0], negatives):
            raise RecnsError(f"{type(sampler).__name__}.forward returned {problem}.")

    def _find_problem(self, batch: Batch, negatives: object) -> str | None:
        if not isinstance(negatives, Negatives):
            return f"a {type(negatives).__name__}. Return recns.Negatives(items)"
        items, scores, weights = negatives.items, negatives.scores, negatives.weights
        for name, value in (("items", items), ("scores", items if scores is None else scores)):
            if not isinstance(value, Tensor):
                return f"{name} of type {type(value).__name__}. Return a torch.Tensor"
            if value.ndim != 2 or len(value) != len(batch) or not value.numel():
                return f"{name} of shape {list(value.shape)}. Expected [{len(batch)}, k], k >= 1"
        shape = list((items if scores is None else scores).shape)
        if weights is not None and list(weights.shape) != shape:
            return f"weights of shape {list(weights.shape)}. Expected {shape}"
        if items.dtype not in (torch.int32, torch.int64):
            return f"items of dtype {items.dtype}. Expected int32 or int64 indices"
        if items.min() < 0 or items.max() >= batch.feedback.n_items:
            return f"items outside the index range 0 to {batch.feedback.n_items - 1}"
        if not self.has_seen_negative:
            users = batch.users.cpu().numpy().repeat(items.shape[1])
            entries = find_entries(batch.feedback.clicks, users, items.cpu().numpy().ravel())
            self.has_seen_negative = bool((entries < 0).any())
            self.positive_row_count += len(batch)
            if not self.has_seen_negative and self.positive_row_count >= MAX_POSITIVE_ROWS:
                return "the users' positives as negatives. Sample from batch.unclicked(count)"
        return None
