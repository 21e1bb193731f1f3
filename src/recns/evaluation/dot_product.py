"""Recommendations by the dot product of embeddings, for trials and baselines."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from recns.data.ids import UNKNOWN
from recns.data.interactions import InteractionMatrix
from recns.errors import RecnsError
from recns.kernels import Floats, Ints, Mask
from recns.kernels.matrices import normalize_rows
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, sort_heaps
from recns.kernels.vector_index import VectorIndex


class DotProductRecommender:
    """Excludes each user's positives. Cold-start users get the most popular items."""

    def __init__(
        self,
        feedback: InteractionMatrix,
        user_embeddings: Floats,
        item_embeddings: Floats,
        index_factory: Callable[[Floats], VectorIndex] = VectorIndex,
    ) -> None:
        if not (np.isfinite(user_embeddings).all() and np.isfinite(item_embeddings).all()):
            raise RecnsError("The embeddings are not all finite. Train the model again.")
        self.feedback, self.allowed_items = feedback, np.ones(feedback.n_items, bool)
        self.user_embeddings = user_embeddings.astype(np.float32, copy=False)
        self.item_index = index_factory(item_embeddings)
        self.popularity_index = VectorIndex(feedback.item_degrees[:, None].astype(np.float32))

    @classmethod
    def from_item_scores(cls, feedback: InteractionMatrix, scores: Floats | Ints) -> Self:
        return cls(feedback, np.ones((feedback.n_users, 1)), scores[:, None].astype(np.float32))

    @cached_property
    def similarity_embeddings(self) -> Floats:
        return normalize_rows(self.item_index.vectors)

    def recommend(self, users: Ints, k: int) -> Ints:
        positives = RaggedArray.from_csr(self.feedback.clicks).take(users)[0]
        top_k_filter = TopKFilter(self.allowed_items, positives, min(k, len(self.allowed_items)))
        heaps = self.item_index.search(self.user_embeddings[users], top_k_filter)
        if (is_cold := self._is_cold_start(users)).any():
            queries = is_cold[:, None].astype(np.float32)
            heaps[is_cold] = self.popularity_index.search(queries, top_k_filter)[is_cold]
        return sort_heaps(heaps)[0]

    def score_items(self, users: Ints, items: RaggedArray) -> Floats:
        dot_products = self.item_index.score_items(self.user_embeddings[users, None], items)[0]
        popularity = self.popularity_index.vectors[items.values, 0]
        return np.where(self._is_cold_start(users).repeat(items.lengths), popularity, dot_products)

    def _is_cold_start(self, users: Ints) -> Mask:
        return (users == UNKNOWN) | (self.feedback.user_degrees[users] == 0)
