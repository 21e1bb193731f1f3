"""The retriever interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from recns.config.inference import BASKET, NEXT_CLICK, NEXT_VISIT, RequestType
from recns.config.settings import Settings
from recns.data.events import Events
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.item_columns import decode_strings, encode_strings
from recns.data.timeline import Timeline
from recns.io.archive import Arrays
from recns.kernels import Floats, Ints, Mask
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.ragged import RaggedArray
from recns.kernels.vector_index import VectorIndex
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData

Features = dict[str, Floats]
"""One value for each (user, item) pair, by name. `name[parameter]` is a variant of `name`."""
ACTIVITY_TEXT = "the level of activity, which is the same for every item"
"""The one explanation that is about the request and not the item. It is listed last."""
ADJACENCY_PARTS = "offsets", "values", "weights"


class Explanation(NamedTuple):
    text: str
    """With {} for the title of `item`."""
    contribution: float
    item: int = UNKNOWN


Explanations = Iterator[Explanation]


class Attribution(NamedTuple):
    """One retriever's part of one item's score: the contribution of each of its features."""

    retriever: "Retriever"
    item: int
    contributions: dict[str, float]

    @property
    def total(self) -> float:
        return sum(self.contributions.values())

    def sum_group(self, group: str) -> float:
        get_group = self.retriever.get_feature_group
        return sum(value for name, value in self.contributions.items() if get_group(name) == group)

    @staticmethod
    def divide(total: float, items: Ints, weights: Floats, text: str, default: str) -> Explanations:
        """Divide a positive total among a user's items, in proportion to `weights`."""
        weights = weights.clip(min=0) * (total > 0)
        if not weights.any():
            yield Explanation(default, total)
        for index in weights.nonzero()[0]:
            yield Explanation(text, total * weights[index] / weights.sum(), items[index])


@dataclass(frozen=True, eq=False)
class Retriever(ABC):
    """Finds candidates for a query, and computes features of any (user, item) pair.

    Its positional fields are stored in the model file. It must accept item indices beyond its
    arrays, as items can be added without refitting.
    """

    feature_groups: ClassVar[dict[str, tuple[str, ...]]]
    """Declares every feature, grouped for `explain`. A model file is checked against it."""
    is_learned: ClassVar[bool] = False
    request_types: ClassVar[tuple[RequestType, ...]] = (NEXT_VISIT, NEXT_CLICK, BASKET)

    _: KW_ONLY
    parameters: Arrays = field(default_factory=dict)
    """What a later `fit` receives as `previous`. Not loaded for inference."""
    index_factory: Callable[[Floats], VectorIndex] = VectorIndex
    """Builds the exact, approximate or on-device index for each table that is searched."""

    @classmethod
    def is_enabled(cls, settings: Settings) -> bool:
        return settings.second_stage

    @classmethod
    @abstractmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self | None:
        """Return None if the log lacks what this retriever needs."""

    def encode(self, query: Query) -> Any:
        """Compute, once for a query, the `encoding` that the next three methods receive."""
        return None

    @abstractmethod
    def retrieve_candidates(self, query: Query, encoding: Any) -> list[Ints]:
        """Return top-k heaps of items that pass the query's filters."""

    @abstractmethod
    def compute_features(self, query: Query, encoding: Any, items: RaggedArray) -> Features:
        """No value may depend on the rest of the batch. A feature of only zeros may be omitted."""

    @abstractmethod
    def explain(self, query: Query, encoding: Any, score: Attribution) -> Explanations:
        """Restate the contributions for one user in words, keeping their sum."""

    @abstractmethod
    def is_valid(self, user_count: int, item_count: int) -> bool:
        """Return whether arrays from a file are safe for the kernels, which check no bounds."""

    def observe(self, events: Events, timeline: Timeline) -> Self:
        """Return a retriever that also counts live events. Trained arrays are never written to."""
        return self

    @classmethod
    def update_items(cls, current: Self | None, data: TrainingData) -> Self | None:
        """Return the retriever after a change to the item table, without training."""
        return current

    def select_users(self, mask: Mask) -> Self:
        """Return the retriever with the data of only these users."""
        return self

    @classmethod
    def get_feature_group(cls, feature: str) -> str | None:
        name = feature.partition("[")[0]
        return next((group for group, names in cls.feature_groups.items() if name in names), None)

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name in (each.name for each in fields(self) if not each.kw_only):
            if isinstance(value := getattr(self, name), WeightedAdjacency):
                parts = zip(ADJACENCY_PARTS, (*value.neighbors, value.weights), strict=True)
                arrays |= {f"{name}/{part}": array for part, array in parts}
            else:
                is_text = isinstance(value, Vocabulary)
                arrays[name] = encode_strings(value.strings) if is_text else np.atleast_1d(value)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, parameters: Arrays) -> Self:
        def restore(name: str, annotation: Any) -> Any:
            if annotation is WeightedAdjacency:
                offsets, values, weights = (arrays[f"{name}/{part}"] for part in ADJACENCY_PARTS)
                return WeightedAdjacency(RaggedArray(offsets, values), weights)
            if annotation is Vocabulary:
                return Vocabulary(decode_strings(arrays[name]))
            return float(arrays[name].item()) if annotation is float else arrays[name]

        values = (restore(each.name, each.type) for each in fields(cls) if not each.kw_only)
        return cls(*values, parameters=parameters)
