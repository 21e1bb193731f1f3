"""Item-based nearest neighbours: items with positives from the same users."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from recns.data.histories import MAX_EVENT_TYPES, RecentItems, UserHistories
from recns.kernels import Floats, Ints
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.matrices import normalize_rows, stack_columns
from recns.kernels.parallel import map_batches
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import select_top_k
from recns.kernels.vector_index import VectorIndex
from recns.retrieval.base import Attribution, Explanation, Explanations, Features, Retriever
from recns.retrieval.cooccurrence import ITEM_BATCH_SIZE, count_cooccurrences
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData

NEIGHBOR_COUNT = 200
WINDOW = 500
"""An item co-occurs with this many on either side of it in a user's history."""
MAX_SEEDS = 500
CHANNELS = "affinity", "cosine"
Seeds = dict[str, RecentItems]


@dataclass(frozen=True, eq=False)
class ItemKNNRetriever(Retriever):
    """Features are sums of weight(i, j) over a user's items i, plain and weighted by recency.

    With n(i) users of item i, s(i, j) users of both, and p(i, j) the same with each user divided
    by their item count:

        cosine(i, j)   = s / sqrt(n(i) n(j))
        affinity(i, j) = s^0.8 p^0.5 exp(3 cos(e_i, e_j)) / (n(i) n(j)^0.8)
    """

    feature_groups: ClassVar = {
        group: tuple(f"{channel}_{seeds}" for channel in CHANNELS for seeds in names)
        for group, names in {
            "positives": ("positives", "positives_recent", "positives_now", "by_type"),
            "negatives": ("impressions", "impressions_recent", "dislikes"),
        }.items()
    }
    depth_factor: ClassVar[float] = 1

    graph: WeightedAdjacency

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self | None:
        positives, user_counts = data.histories.positives, data.clipped_user_counts
        row_weights = {"paths": 1 / positives.items.lengths.clip(min=1), "users": 1}
        priorities = user_counts**-0.5
        if data.histories.timeline.kind == "clock":  # prefer neighbours that are still active
            decays = 0.5 ** (positives.ages / 2)
            decayed_counts = np.bincount(positives.items.values, decays, len(user_counts))
            priorities *= np.sqrt((decayed_counts + 0.01) / user_counts)
        weights = np.ones((2 * WINDOW + 1, 2)), stack_columns(row_weights, len(data.histories))
        graph = count_cooccurrences(
            positives.items, *weights, priorities, NEIGHBOR_COUNT, 0.0, data.memory_budget_fraction
        )
        units = VectorIndex(normalize_rows(context.retrievers["vectors"].items))

        def normalize_counts(items: Ints) -> None:
            offsets = graph.neighbors.offsets[items[0] : items[-1] + 2]
            span = slice(offsets[0], offsets[-1])
            neighbors = RaggedArray(offsets - offsets[0], graph.neighbors.values[span])
            cosines = units.score_items(units.vectors[items, None], neighbors)[0]
            (p, s), n_j = graph.weights[span].T, user_counts[neighbors.values]
            n_i = user_counts[items].repeat(neighbors.lengths)
            affinity = s**0.8 * np.sqrt(p) * np.exp(3 * cosines) / (n_i * n_j**0.8)
            graph.weights[span, 0], graph.weights[span, 1] = affinity, s / np.sqrt(n_i * n_j)

        map_batches(normalize_counts, np.arange(len(units.vectors)), ITEM_BATCH_SIZE)
        return cls(graph)

    def get_histories(self, query: Query) -> UserHistories:
        return query.histories

    def encode(self, query: Query) -> Seeds:
        """Return the latest items of each outcome that occurs."""
        histories, names = self.get_histories(query), ("positives", "impressions", "dislikes")
        seeds = {name: getattr(histories, name).truncate(MAX_SEEDS) for name in names}
        return {name: recent for name, recent in seeds.items() if len(recent.ages)}

    def retrieve_candidates(self, query: Query, encoding: Seeds) -> list[Ints]:
        return [
            select_top_k(
                *self.graph.propagate(seeds.items, _get_recency_weights(seeds), query.item_count),
                query.get_candidate_filter(factor * self.depth_factor),
            )
            for name, factor in (("positives", 1.2), ("impressions", 0.5))
            if (seeds := encoding.get(name))
        ]

    def compute_features(self, query: Query, encoding: Seeds, items: RaggedArray) -> Features:
        histories, features = self.get_histories(query), Features()
        for name, seeds in encoding.items():
            weights: dict[str, Any] = {name: 1}
            if histories.timeline.kind != "none" and name != "dislikes":
                weights[f"{name}_recent"] = _get_recency_weights(seeds) ** 2
            if name == "positives":
                if histories.timeline.kind == "clock":
                    weights["positives_now"] = 0.5**seeds.ages
                types = histories.events.event_type_names.strings[:MAX_EVENT_TYPES]
                for bit, event_type in enumerate(types):
                    weights[f"by_type[{event_type}]"] = seeds.event_type_bits >> bit & 1
            matrix = stack_columns(weights, len(seeds.ages))
            sums = self.graph.sum_weights(seeds.items, matrix, items, histories.item_count)
            for channel, rows in zip(CHANNELS, np.log1p(100 * sums), strict=True):
                features |= zip([f"{channel}_{key}" for key in weights], rows, strict=True)
        return features

    def explain(self, query: Query, encoding: Seeds, score: Attribution) -> Explanations:
        recent = query.histories.positives.truncate(MAX_SEEDS)
        seeds, total = recent.items.values, score.sum_group("positives")
        weights = self.graph.get_weights_to(seeds, score.item, query.item_count)[0]
        texts = "often chosen together with {}", "seldom chosen with the earlier items"
        yield from score.divide(total, seeds, weights * _get_recency_weights(recent), *texts)
        negatives = score.sum_group("negatives")
        yield Explanation("compared with items that were ignored or disliked", negatives)

    def is_valid(self, user_count: int, item_count: int) -> bool:
        return self.graph.is_valid(item_count, len(CHANNELS))


def _get_recency_weights(seeds: RecentItems) -> Floats:
    """weight = 1 / sqrt(1 + recency_rank)"""
    return (1 + seeds.recency_ranks) ** np.float32(-0.5)
