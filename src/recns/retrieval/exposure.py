"""Neighbours and transitions among all exposures, which predict what a user will be shown."""

from dataclasses import replace
from typing import Any, Self

from recns.config.inference import NEXT_VISIT
from recns.data.events import IMPRESSION_ONLY
from recns.data.histories import RecentItems, UserHistories
from recns.retrieval.base import Attribution, Explanation, Explanations, Retriever
from recns.retrieval.item_knn import ItemKNNRetriever
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingContext, TrainingData
from recns.retrieval.transitions import MAX_SEEDS, TransitionRetriever

MIN_IMPRESSION_FRACTION = 0.05
"""With fewer impressions among the events, these would repeat the retrievers of positives."""


class _ExposureMixin(Retriever):
    depth_factor: Any = 0.6
    request_types = (NEXT_VISIT,)

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self | None:
        if (data.histories.events.outcomes == IMPRESSION_ONLY).mean() < MIN_IMPRESSION_FRACTION:
            return None
        exposures = replace(data.histories).as_exposures
        return super().fit(replace(data, histories=exposures, memory_budget_fraction=0.5), context)

    def explain(self, query: Query, encoding: Any, score: Attribution) -> Explanations:
        frequency = "often" if score.total > 0 else "seldom"
        yield Explanation(f"{frequency} shown with the items seen so far", score.total)


class ExposureKNNRetriever(_ExposureMixin, ItemKNNRetriever):
    def get_histories(self, query: Query) -> UserHistories:
        return query.histories.as_exposures


class ExposureTransitionRetriever(_ExposureMixin, TransitionRetriever):
    def encode(self, query: Query) -> RecentItems:
        return query.histories.as_exposures.positives.truncate(MAX_SEEDS)
