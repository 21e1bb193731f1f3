"""The second stage of a format 1 model, which keeps scoring until the model is updated."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from recns.kernels import Floats, Ints
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.matrices import normalize_rows
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import select_first_k, select_top_k
from recns.kernels.vector_index import VectorIndex
from recns.retrieval.base import Attribution, Explanation, Explanations, Features, Retriever
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData

Seeds = list[tuple[RaggedArray, Floats]]


@dataclass(frozen=True, eq=False)
class LegacyRetriever(Retriever):
    """An item's bias, its product with the positives minus the impressions, and for each of those

    ln(1 + the sum over the n items i of e^a * n^b * (1 + recency_rank(i))^c * weight(i, j)).
    """

    feature_groups: ClassVar = {"all": ("bias", "contrast", "positives", "impressions")}

    items: Floats
    bias: Floats
    graph: WeightedAdjacency
    exponents: Floats
    """a, b and c, for positives and for impressions."""

    @classmethod
    def is_enabled(cls, settings: object) -> bool:
        return False

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> None:
        return None

    @cached_property
    def _tables(self) -> tuple[VectorIndex, Ints]:
        ranking = np.argsort(-self.bias, kind="stable").astype(np.int32)
        return VectorIndex(normalize_rows(self.items)), ranking

    def encode(self, query: Query) -> Seeds:
        seeds, sides = [], (query.histories.positives, query.histories.impressions)
        for (items, ranks, *_), (a, b, c) in zip(sides, self.exponents, strict=True):
            is_trained = items.values < len(self.items)
            items, ranks = items.filter(is_trained), ranks[is_trained]
            sizes = items.lengths.repeat(items.lengths).astype(np.float32)
            logs = a + b * np.log(sizes) + c * np.log1p(ranks)
            seeds.append((items, np.exp(logs.clip(-30, 30))))
        return seeds

    def retrieve_candidates(self, query: Query, encoding: Seeds) -> list[Ints]:
        scored = (self.graph.propagate(*seeds, query.item_count) for seeds in encoding)
        heaps = [select_top_k(*pair, query.get_candidate_filter(2)) for pair in scored]
        return [select_first_k(self._tables[1], query.get_candidate_filter(1)), *heaps]

    def compute_features(self, query: Query, encoding: Seeds, items: RaggedArray) -> Features:
        features = {"bias": self.bias.take(items.values, mode="clip")}
        exposure_counts, means = sum(seeds.lengths for seeds, _ in encoding), []
        for name, (seeds, weights) in zip(("positives", "impressions"), encoding, strict=True):
            sums = self.graph.sum_weights(seeds, weights[:, None], items, query.item_count)
            features[name] = np.log1p(sums[0, 0])
            others = (1 - seeds.lengths / np.maximum(exposure_counts, 1)).astype("f")
            means.append(self._tables[0].sum_vectors(seeds, others.repeat(seeds.lengths)[:, None]))
        contrast = VectorIndex(self.items).score_items(means[0] - means[1], items)[0]
        return features | {"contrast": contrast}

    def explain(self, query: Query, encoding: Seeds, score: Attribution) -> Explanations:
        (_, seeds), weights = encoding[0]
        weights = weights * self.graph.get_weights_to(seeds, score.item, query.item_count)[0]
        texts = "often chosen together with {}", "seldom chosen with the earlier items"
        yield from score.divide(score.contributions["positives"], seeds, weights, *texts)
        yield Explanation("overall popularity", score.contributions["bias"])
        negatives = score.contributions["contrast"] + score.contributions["impressions"]
        yield Explanation("compared with items that were ignored or disliked", negatives)

    def is_valid(self, user_count: int, item_count: int) -> bool:
        shapes = self.items.ndim, self.bias.shape, self.exponents.shape
        has_shapes = shapes == (2, (len(self.items),), (2, 3)) and len(self.items) <= item_count
        return has_shapes and self.graph.is_valid(item_count, 1)
