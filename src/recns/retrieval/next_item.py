"""Retrieval by embeddings that predict the next item from the latest ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from recns.config.inference import NEXT_CLICK, NEXT_VISIT
from recns.data.histories import RECENCY_DECAY
from recns.kernels import Floats, Ints
from recns.kernels.matrices import normalize_rows, stack_columns
from recns.kernels.ragged import RaggedArray
from recns.kernels.vector_index import VectorIndex
from recns.nn.fold_in import CONTEXT_LENGTH
from recns.retrieval.base import Attribution, Explanations, Features, Retriever
from recns.retrieval.query import Query
from recns.retrieval.terms import get_term_matrix, impute_cold_items
from recns.retrieval.training_data import TrainingContext, TrainingData


@dataclass(frozen=True, eq=False)
class NextItemRetriever(Retriever):
    """Features are cosines of an item's row of `targets` with weighted sums of `contexts`."""

    feature_groups: ClassVar = {"all": ("recent", "last")}
    is_learned = True
    request_types = (NEXT_VISIT, NEXT_CLICK)

    contexts: Floats
    targets: Floats

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self | None:
        """Train for half as many epochs as the RecNS embeddings."""
        if data.histories.timeline.kind == "none":
            return None
        from recns.nn.next_item import train_next_item_embeddings

        settings, terms = context.settings, get_term_matrix(data.items).weights
        epochs = settings.epoch_count / 2
        tables, parameters = train_next_item_embeddings(
            data.histories, data.interactions, terms, settings, context.previous, epochs
        )
        return cls.update_items(cls(*tables, parameters=parameters), data)

    @classmethod
    def update_items(cls, current: Self | None, data: TrainingData) -> Self | None:
        if current is None:
            return None
        contexts, targets = impute_cold_items(data, current.contexts, current.targets)
        if (is_cold := data.item_user_counts == 0).any():
            targets[is_cold] = normalize_rows(targets[is_cold])
        return replace(current, contexts=contexts, targets=targets)

    @cached_property
    def index(self) -> VectorIndex:
        return self.index_factory(self.targets)

    def encode(self, query: Query) -> Floats:
        items, ranks, *_ = query.histories.positives.truncate(CONTEXT_LENGTH)
        weights = stack_columns({"recent": RECENCY_DECAY**ranks, "last": ranks == 0}, len(ranks))
        return normalize_rows(VectorIndex(self.contexts).sum_vectors(items, weights))

    def retrieve_candidates(self, query: Query, encoding: Floats) -> list[Ints]:
        return [self.index.search(encoding[:, 0].copy(), query.get_candidate_filter(0.8))]

    def compute_features(self, query: Query, encoding: Floats, items: RaggedArray) -> Features:
        cosines = self.index.score_items(encoding, items)
        return dict(zip(self.feature_groups["all"], cosines, strict=True))

    def explain(self, query: Query, encoding: Floats, score: Attribution) -> Explanations:
        seeds, ranks, *_ = query.histories.positives.truncate(CONTEXT_LENGTH)
        target = self.targets.take([[score.item]], axis=0, mode="clip")
        dots = VectorIndex(self.contexts).score_items(target, seeds)[0].clip(min=0)
        weights = np.square(dots * RECENCY_DECAY**ranks)
        texts = "a likely next step after {}", "an unlikely next step"
        return score.divide(score.total, seeds.values, weights, *texts)

    def is_valid(self, user_count: int, item_count: int) -> bool:
        row_count, width = self.targets.shape
        shapes = {array.shape[1:] for array in (self.contexts, *self.parameters.values())}
        return shapes == {(width,)} and len(self.contexts) == row_count <= item_count
