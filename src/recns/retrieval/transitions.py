"""Item-to-item transitions: what tends to follow a user's latest items."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from recns.config.inference import NEXT_VISIT
from recns.data.histories import RECENCY_DECAY, RecentItems
from recns.kernels import Ints
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.matrices import stack_columns
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import select_top_k
from recns.retrieval.base import Attribution, Explanations, Features, Retriever
from recns.retrieval.cooccurrence import count_cooccurrences
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData

NEIGHBOR_COUNT, WINDOW, MAX_SEEDS = 100, 8, 20
CHANNELS = {"after": "often follows {}", "before": "often comes just before {}"}


@dataclass(frozen=True, eq=False)
class TransitionRetriever(Retriever):
    """weight(i, j) = ln(1 + the sum of 1 / gap over the times that j came up to 8 events after i).

    The second channel counts the times that j came before i.
    """

    feature_groups: ClassVar = {
        channel: (f"{channel}_last", f"{channel}_recent", f"{channel}_all") for channel in CHANNELS
    }
    depth_factor: ClassVar[float] = 1
    request_types = (NEXT_VISIT,)

    graph: WeightedAdjacency

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self | None:
        histories, gaps = data.histories, np.arange(-WINDOW, WINDOW + 1)
        if histories.timeline.kind == "none":
            return None
        gap_weights = np.stack([gaps > 0, gaps < 0], axis=1) / abs(gaps).clip(min=1)[:, None]
        weights = gap_weights, np.ones((len(histories), 2)), data.clipped_user_counts**-0.2
        sequences = histories.sequences.filter(histories.events.clicked)
        neighbors, counts = count_cooccurrences(
            sequences, *weights, NEIGHBOR_COUNT, 0.5, data.memory_budget_fraction
        )
        return cls(WeightedAdjacency(neighbors, np.log1p(counts, out=counts)))

    def encode(self, query: Query) -> RecentItems:
        return query.histories.positives.truncate(MAX_SEEDS)

    def retrieve_candidates(self, query: Query, encoding: RecentItems) -> list[Ints]:
        weights = RECENCY_DECAY**encoding.recency_ranks
        scored = self.graph.propagate(encoding.items, weights, query.item_count)
        return [select_top_k(*scored, query.get_candidate_filter(0.6 * self.depth_factor))]

    def compute_features(self, query: Query, encoding: RecentItems, items: RaggedArray) -> Features:
        seeds, ranks, *_ = encoding
        weights = {"last": ranks == 0, "recent": RECENCY_DECAY**ranks, "all": 1}
        matrix = stack_columns(weights, len(ranks))
        sums = self.graph.sum_weights(seeds, matrix, items, query.item_count)
        names = (name for group in self.feature_groups.values() for name in group)
        return dict(zip(names, np.log1p(5 * sums).reshape(6, len(items.values)), strict=True))

    def explain(self, query: Query, encoding: RecentItems, score: Attribution) -> Explanations:
        seeds, fallback = encoding.items.values, "seldom follows the latest items"
        weights = self.graph.get_weights_to(seeds, score.item, query.item_count)
        weights *= RECENCY_DECAY**encoding.recency_ranks
        for (channel, text), row in zip(CHANNELS.items(), weights, strict=True):
            total = score.sum_group(channel)
            yield from score.divide(total, seeds, row, text, fallback)

    def is_valid(self, user_count: int, item_count: int) -> bool:
        return self.graph.is_valid(item_count, len(CHANNELS))
