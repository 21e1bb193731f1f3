"""One request: query -> candidates -> features -> scores -> re-ranking -> list."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np

from recns.config.inference import NEXT_VISIT, RequestType
from recns.data.events import Events
from recns.data.ids import UNKNOWN
from recns.data.timeline import Timeline
from recns.kernels import Floats, Ints
from recns.kernels.matrices import normalize_rows
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import merge_heaps, select_top_k, sort_heaps
from recns.kernels.vector_index import VectorIndex
from recns.ranking.diversity import diversify
from recns.ranking.ranker import Ranker, RankerHeads, RequestHead
from recns.retrieval.base import ACTIVITY_TEXT, Attribution, Explanation, Features
from recns.retrieval.content import ContentRetriever
from recns.retrieval.embedding import EmbeddingRetriever
from recns.retrieval.popularity import PopularityRetriever
from recns.retrieval.query import Query
from recns.retrieval.registry import Retrievers

Encodings = dict[str, Any]
NO_HEADS = RankerHeads.from_ranker(Ranker.from_linear({}))
"""For a pipeline that only supplies training examples."""
PART_ENDS = [step * 10**power for power in range(1, 9) for step in (2, 5, 10)]


@dataclass(eq=False)
class Pipeline:
    retrievers: Retrievers
    heads: RankerHeads = NO_HEADS
    baselines: dict[str, Ranker] = field(default_factory=dict)
    """The best variant of each baseline."""
    disabled: tuple[str, ...] = ()
    """Retrievers that give neither candidates nor features."""
    request_heads: dict[RequestType, RequestHead] = field(default_factory=dict)

    def recommend(self, query: Query) -> tuple[Ints, Floats]:
        """Return each user's items and their scores. A short list is padded with -1.

        A long list is built in parts of fixed sizes, so that it starts with every shorter one.
        """
        is_exact = not query.diversity and "dot product" in self.retrievers
        if query.k <= PART_ENDS[0] or is_exact:
            return self._recommend_part(query)
        items, scores = self._recommend_part(replace(query, k=PART_ENDS[0]))
        for start, end in pairwise(end for end in PART_ENDS if end < 3 * query.k):
            if start < query.k:
                listed = RaggedArray.from_lengths((items >= 0).sum(axis=1), items[items >= 0])
                more = self._recommend_part(replace(query, k=end - start, listed=listed))
                items, scores = np.hstack([items, more[0]]), np.hstack([scores, more[1]])
        order = np.argsort(items < 0, axis=1, kind="stable")[:, : query.k]
        return np.take_along_axis(items, order, axis=1), np.take_along_axis(scores, order, axis=1)

    def _recommend_part(self, query: Query) -> tuple[Ints, Floats]:
        encodings = self.encode(query)
        candidates = self.retrieve_candidates(query, encodings)
        features = self.compute_features(query, encodings, candidates)
        scores = self.get_heads(query).score(features, candidates, query.histories.is_cold_start)
        items, scores = sort_heaps(select_top_k(candidates, scores, query.result_filter))
        if not query.diversity:
            return items, scores
        popularity = self.popularity.normalized_popularity
        return diversify(items, scores, query, self.similarity_embeddings, popularity)

    def score(self, query: Query, items: RaggedArray, is_exposed: bool = False) -> Floats:
        """With `is_exposed`, predict the choice among items that will all be shown."""
        if is_exposed and self.heads.impression is not self.heads.default:
            query = replace(query, request_type=NEXT_VISIT)
        features = self.compute_features(query, self.encode(query), items)
        return self.get_heads(query).score(
            features, items, query.histories.is_cold_start, is_exposed
        )

    def get_heads(self, query: Query) -> RankerHeads:
        if query.request_type == NEXT_VISIT:
            return self.heads
        return RankerHeads.from_ranker(self.request_heads[query.request_type].ranker)

    def can_answer(self, request_type: RequestType) -> bool:
        """Return whether the log supplied a retriever that is made for this type of request."""
        return any(each.request_types == (request_type,) for each in self.retrievers.values())

    def explain(self, query: Query, item: int) -> list[Explanation]:
        """Split one user's score of `item` into parts, largest first, one for each history item."""
        encodings, target = self.encode(query), RaggedArray.from_singletons(np.array([item]))
        heads = self.get_heads(query)
        ranker = heads.cold_start if query.histories.is_cold_start[0] else heads.default
        contributions: dict[str, dict[str, float]] = defaultdict(dict)
        for name, value in ranker.attribute(
            self.compute_features(query, encodings, target)
        ).items():
            retriever, _, feature = name.partition(".")
            contributions[retriever][feature] = value
        groups: dict[int | str, list[Explanation]] = defaultdict(list)
        for name, values in contributions.items():
            parts = iter([Explanation(f"the model has no {name} to go by", sum(values.values()))])
            if name in encodings and (owner := self.retrievers[name]):
                parts = owner.explain(query, encodings[name], Attribution(owner, item, values))
            for part in (part for part in parts if part.contribution):
                groups[part.text if part.item == UNKNOWN else part.item].append(part)
        merged = map(_merge_explanations, groups.values())
        return sorted(merged, key=lambda part: (part.text == ACTIVITY_TEXT, -part.contribution))

    def encode(self, query: Query) -> Encodings:
        return {
            name: retriever.encode(query)
            for name, retriever in self.retrievers.items()
            if query.request_type in retriever.request_types and name not in self.disabled
        }

    def retrieve_candidates(self, query: Query, encodings: Encodings) -> RaggedArray:
        heaps = [
            heap
            for name, encoding in encodings.items()
            for heap in self.retrievers[name].retrieve_candidates(query, encoding)
        ]
        return merge_heaps(heaps, query.item_count)

    def compute_features(self, query: Query, encodings: Encodings, items: RaggedArray) -> Features:
        features = Features()
        for name, encoding in encodings.items():
            own = self.retrievers[name].compute_features(query, encoding, items)
            features |= {f"{name}.{feature}": values for feature, values in own.items()}
        return features

    def observe(self, events: Events, timeline: Timeline) -> "Pipeline":
        """Return a pipeline that also counts live events. It is this one if they fit in place."""
        observed = {name: old.observe(events, timeline) for name, old in self.retrievers.items()}
        if observed == self.retrievers:
            return self
        pipeline = copy(self)  # unlike `replace`, this keeps the cached similarity embeddings
        pipeline.retrievers = observed
        return pipeline

    def with_index_factory(self, factory: Callable[[Floats], VectorIndex]) -> "Pipeline":
        changed = {name: replace(r, index_factory=factory) for name, r in self.retrievers.items()}
        return replace(self, retrievers=changed)

    @property
    def embeddings(self) -> EmbeddingRetriever:
        return next(r for r in self.retrievers.values() if isinstance(r, EmbeddingRetriever))

    @property
    def popularity(self) -> PopularityRetriever:
        return next(r for r in self.retrievers.values() if isinstance(r, PopularityRetriever))

    @property
    def content(self) -> ContentRetriever | None:
        return cast(ContentRetriever | None, self.retrievers.get("content"))

    @cached_property
    def similarity_embeddings(self) -> Floats:
        """Unit vectors of behaviour and content together, for intra-list similarity."""
        units, content = self.embeddings.cosine_index.vectors, self.content
        return normalize_rows(np.hstack([units, content.sketches])) if content else units


def _merge_explanations(parts: list[Explanation]) -> Explanation:
    largest = max(parts, key=lambda part: part.contribution)
    return largest._replace(contribution=sum(part.contribution for part in parts))
