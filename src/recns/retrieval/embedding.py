"""Retrieval by the RecNS embeddings."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import le
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from recns.config.settings import Settings
from recns.data.histories import RECENCY_DECAY, UserHistories
from recns.data.ids import UNKNOWN
from recns.io.archive import Arrays
from recns.kernels import Floats, Ints, Mask
from recns.kernels.matrices import normalize_rows, stack_columns
from recns.kernels.ragged import RaggedArray
from recns.kernels.vector_index import VectorIndex
from recns.nn.fold_in import build_embeddings
from recns.retrieval.base import Attribution, Explanation, Explanations, Features, Retriever
from recns.retrieval.query import Query
from recns.retrieval.terms import impute_cold_items
from recns.retrieval.training_data import TrainingContext, TrainingData

if TYPE_CHECKING:
    from recns.nn.training.loop import TrainedRun

RECENCY_OFFSET = 4
ITEM_TEXT = "suits users who chose {}"


@dataclass(frozen=True, eq=False)
class EmbeddingRetriever(Retriever):
    """Features are the dot product, and cosines with weighted means of a user's unit vectors."""

    feature_groups: ClassVar = {
        "positives": ("dot", "cosine", "all", "last", "last_2", "last_10", "recent"),
        "negatives": ("impressions", "dislikes"),
    }
    is_learned = True
    is_recency_weighted: ClassVar = False
    """A ranker has other features for recency, so its fold-in weights are equal, as in training."""

    users: Floats
    items: Floats
    fold_in: Floats
    """A history's embedding is a weighted sum of its items' rows of this table."""
    run: "TrainedRun | None" = field(default=None, kw_only=True)

    @classmethod
    def fit(cls, data: TrainingData, context: TrainingContext) -> Self:
        from recns.nn.embeddings import train_embeddings

        assert context.runtime is not None
        arguments = context.title, data.interactions, context.settings, context.previous
        run = train_embeddings(context.runtime, *arguments)
        retriever = cls.from_trained_arrays(run.arrays, data, context.settings)
        return replace(retriever, run=replace(run, arrays={}))

    @classmethod
    def from_trained_arrays(cls, arrays: Arrays, data: TrainingData, settings: Settings) -> Self:
        users, *tables, parameters = build_embeddings(data.interactions, settings.encoder, arrays)
        parameters["users"] = parameters["users"][: data.user_count]  # anonymous visitors fold in
        tables = impute_cold_items(data, *tables)
        return cls(users[: data.user_count], *tables, parameters=parameters)

    @classmethod
    def update_items(cls, current: Self | None, data: TrainingData) -> Self:
        assert current is not None
        items, fold_in = impute_cold_items(data, current.items, current.fold_in)
        return replace(current, items=items, fold_in=fold_in)

    def select_users(self, mask: Mask) -> Self:
        parameters = {
            name: array[mask[: len(array)]] if name == "users" else array
            for name, array in self.parameters.items()
            if not name.startswith("sampler.")
        }
        return replace(self, users=self.users[mask], parameters=parameters)

    @cached_property
    def index(self) -> VectorIndex:
        return self.index_factory(self.items)

    @cached_property
    def cosine_index(self) -> VectorIndex:
        return self.index_factory(normalize_rows(self.items))

    @cached_property
    def _inverse_norms(self) -> Floats:
        return np.vecdot(self.items, self.items).clip(min=1e-30) ** -0.5

    def encode(self, query: Query) -> Floats:
        """Return each user's trained embedding or, if it is stale or missing, a folded-in one."""
        histories = query.histories
        is_new = histories.users == UNKNOWN
        embeddings = np.empty((len(histories), self.items.shape[1]), np.float32)
        embeddings[~is_new] = self.users[histories.users[~is_new]]
        if is_new.any():
            weights = self._get_fold_in_weights(histories)[:, None]
            folded = VectorIndex(self.fold_in).sum_vectors(histories.positives.items, weights)
            embeddings[is_new] = folded[is_new, 0]
        return embeddings

    def retrieve_candidates(self, query: Query, encoding: Floats) -> list[Ints]:
        return [self.index.search(encoding, query.get_candidate_filter(1.5))]

    def compute_features(self, query: Query, encoding: Floats, items: RaggedArray) -> Features:
        histories, positives = query.histories, query.histories.positives
        weights: dict[str, Any] = {"all": 1}
        if histories.timeline.kind != "none":
            ranks = positives.recency_ranks
            weights |= {"last": ranks == 0, "last_2": RECENCY_DECAY**ranks, "last_10": 0.93**ranks}
        if histories.timeline.kind == "clock":
            weights["recent"] = 1 / (1 + positives.ages) ** 2
        names, sums = list(weights), [encoding[:, None], self._sum_units(positives.items, weights)]
        for name in self.feature_groups["negatives"]:
            if len((recent := getattr(histories, name)).ages):
                sums.append(self._sum_units(recent.items, {name: 1}))
                names.append(name)
        units = normalize_rows(np.concatenate(sums, axis=1))
        scores = self.index.score_items(np.concatenate([encoding[:, None], units], axis=1), items)
        scores[1:] *= self._inverse_norms.take(items.values, mode="clip")
        return dict(zip(["dot", "cosine", *names], scores, strict=True))

    def explain(self, query: Query, encoding: Floats, score: Attribution) -> Explanations:
        negatives = score.sum_group("negatives")
        yield Explanation("compared with items that were ignored or disliked", negatives)
        # A high power concentrates the contribution on the few items that are really similar.
        weights = self._get_dot_terms(query.histories, score.item).clip(min=0) ** 4
        total, seeds = score.sum_group("positives"), query.histories.positives.items
        texts = ITEM_TEXT, "a weak match with the earlier items"
        yield from score.divide(total, seeds.values, weights, *texts)

    def is_valid(self, user_count: int, item_count: int) -> bool:
        row_count, width = self.items.shape
        tables = [self.parameters[name] for name in ("users", "items") if self.parameters]
        return (
            (self.users.shape, self.fold_in.shape) == ((user_count, width), (row_count, width))
            and row_count <= item_count
            and all(table.ndim == 2 for table in tables)
            and all(map(le, map(len, tables), (user_count, item_count)))
        )

    def _sum_units(self, items: RaggedArray, weights: dict[str, Any]) -> Floats:
        scales = self._inverse_norms.take(items.values, mode="clip")[:, None]
        return self.index.sum_vectors(items, stack_columns(weights, len(scales)) * scales)

    def _get_dot_terms(self, history: UserHistories, item: int) -> Floats:
        """Return each history item's term in the folded-in embedding's dot product with `item`."""
        target = RaggedArray.from_singletons(np.array([item]))
        vector = self.index.sum_vectors(target, np.ones((1, 1), "f"))
        dots = VectorIndex(self.fold_in).score_items(vector, history.positives.items)[0]
        return dots * self._get_fold_in_weights(history)

    def _get_fold_in_weights(self, histories: UserHistories) -> Floats:
        """Return weights that sum to sqrt(n) over n items: equal, or as 1 / (4 + recency_rank)."""
        positives, rows = histories.positives, histories.positives.items.row_indices
        is_weighted = self.is_recency_weighted & (histories.users == UNKNOWN)
        weights = 1 / (RECENCY_OFFSET + positives.recency_ranks * is_weighted[rows])
        totals = np.bincount(rows, weights, len(histories))
        return (weights * np.sqrt(positives.items.lengths[rows]) / totals[rows]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class DotProductRetriever(EmbeddingRetriever):
    """The exact top k by dot product, for a model without a second stage."""

    is_recency_weighted: ClassVar = True

    @classmethod
    def is_enabled(cls, settings: Settings) -> bool:
        return not settings.second_stage

    def retrieve_candidates(self, query: Query, encoding: Floats) -> list[Ints]:
        return [self.index.search(encoding, query.result_filter)]

    def compute_features(self, query: Query, encoding: Floats, items: RaggedArray) -> Features:
        return {"dot": self.index.score_items(encoding[:, None], items)[0]}

    def explain(self, query: Query, encoding: Floats, score: Attribution) -> Explanations:
        terms = self._get_dot_terms(query.histories, score.item).tolist()
        for term, seed in zip(terms, query.histories.positives.items.values, strict=True):
            yield Explanation(ITEM_TEXT, term, seed)
        if abs(remainder := score.contributions["dot"] - sum(terms)) > 1e-4:
            yield Explanation("the rest of the trained embedding", remainder)
