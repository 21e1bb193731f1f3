"""Content-based retrieval: items whose attributes are similar to those of a user's items."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from recns.data.histories import RECENCY_DECAY, RecentItems
from recns.data.ids import Vocabulary
from recns.data.item_columns import NumberColumn, VectorColumn
from recns.kernels import Floats, Ints, kernel
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.matrices import normalize_rows, stack_columns
from recns.kernels.parallel import get_index_buffer
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, select_top_k
from recns.kernels.vector_index import VectorIndex
from recns.retrieval.base import Attribution, Explanation, Explanations, Features, Retriever
from recns.retrieval.query import Query
from recns.retrieval.terms import get_term_matrix
from recns.retrieval.training_data import TrainingData

MAX_SEEDS, MAX_QUERY_TERMS = 50, 30
MAX_POSTINGS = 300
"""Items in a term's posting list: those where it weighs most, and with the most users."""
MAX_EXHAUSTIVE_ITEMS = 2000
"""Under a filter that allows no more items, every one is scored."""
SKETCH_WIDTH = 64


@dataclass(frozen=True, eq=False)
class ContentRetriever(Retriever):
    """Features are each column's TF-IDF cosine with a user's items, its numbers and vectors."""

    feature_groups: ClassVar = {
        "terms": ("terms_all", "terms_last", "terms_recent"),
        "vectors": ("vector_all", "vector_last", "vector_recent"),
        "numbers": ("quantile", "quantile_gap"),
    }

    terms: WeightedAdjacency
    """From each item to its terms."""
    postings: WeightedAdjacency
    """From each term to some of its items."""
    term_columns: Ints
    column_names: Vocabulary
    numbers: Floats
    """Items x numeric columns, as quantiles from -1 to 1. A missing one is 0."""
    number_names: Vocabulary
    vectors: Floats
    """The table's vector columns, concatenated, with unit norm."""

    @classmethod
    def fit(cls, data: TrainingData, context: object = None) -> Self | None:
        (weights, term_columns, names), columns = get_term_matrix(data.items), data.items.columns
        vectors = [c.values for c in columns.values() if isinstance(c, VectorColumn)]
        if not names and not vectors:
            return None
        numbers = {
            name: _compute_quantiles(column.values)
            for name, column in columns.items()
            if isinstance(column, NumberColumn)
        }
        return cls(
            WeightedAdjacency(RaggedArray.from_csr(weights), weights.data[:, None]),
            _build_postings(weights, data.clipped_user_counts),
            term_columns,
            Vocabulary.from_strings(names),
            stack_columns(numbers, size := len(data.items)),
            Vocabulary.from_strings(numbers),
            normalize_rows(np.hstack([np.empty((size, 0), "f"), *map(normalize_rows, vectors)])),
        )

    @classmethod
    def update_items(cls, current: Self | None, data: TrainingData) -> Self | None:
        return cls.fit(data)

    @cached_property
    def sketches(self) -> Floats:
        """Unit vectors whose cosines approximate content similarity: a random projection."""
        (offsets, terms), shape = self.terms.neighbors, (len(self.vectors), len(self.term_columns))
        weights = sparse.csr_array((self.terms.weights[:, 0], terms, offsets), shape)
        projection = np.random.default_rng(0).standard_normal((shape[1], SKETCH_WIDTH), np.float32)
        return normalize_rows(np.hstack([normalize_rows(weights @ projection), self.vectors]))

    @cached_property
    def index(self) -> VectorIndex:
        return self.index_factory(self.vectors)

    def encode(self, query: Query) -> RecentItems:
        return query.histories.positives.truncate(MAX_SEEDS)

    def retrieve_candidates(self, query: Query, encoding: RecentItems) -> list[Ints]:
        weights = RECENCY_DECAY**encoding.recency_ranks
        return self.search(encoding.items, weights, query.get_candidate_filter(0.6))

    def search(self, seeds: RaggedArray, weights: Floats, top_k: TopKFilter) -> list[Ints]:
        if np.count_nonzero(top_k.allowed_items) <= MAX_EXHAUSTIVE_ITEMS:
            allowed, row_count = top_k.allowed_items.nonzero()[0], len(seeds.offsets) - 1
            lengths = np.full(row_count, len(allowed))
            items = RaggedArray.from_lengths(lengths, np.tile(allowed, row_count))
            scores = self._compute_overlaps(seeds, weights[:, None], items).sum(axis=0)[0]
            scored = items.filter(scores > 0), scores[scores > 0]
        else:
            terms, term_weights = self.terms.propagate(seeds, weights, len(self.term_columns))
            term_weights *= terms.mask_top_k(term_weights, MAX_QUERY_TERMS)
            scored = self.postings.propagate(terms, term_weights, len(top_k.allowed_items))
        heaps = [select_top_k(*scored, top_k)]
        if self.vectors.shape[1]:
            queries = self.index.sum_vectors(seeds, weights[:, None])[:, 0]
            heaps.append(self.index.search(queries, top_k))
        return heaps

    def compute_similarity(self, anchors: Ints, items: RaggedArray) -> Floats:
        """Return the mean over the columns of each anchor's cosine with its items."""
        seeds, ones = RaggedArray.from_singletons(anchors), np.ones((len(anchors), 1), np.float32)
        cosines = [*self._compute_overlaps(seeds, ones, items)[:, 0]]
        if self.vectors.shape[1]:
            cosines.append(self.index.score_items(self.index.sum_vectors(seeds, ones), items)[0])
        return np.mean(cosines, axis=0)

    def compute_features(self, query: Query, encoding: RecentItems, items: RaggedArray) -> Features:
        seeds, ranks, *_ = encoding
        profiles: dict[str, Any] = {"all": 1}
        if query.histories.timeline.kind != "none":
            profiles |= {"last": ranks == 0, "recent": RECENCY_DECAY**ranks}
        weights, rows = stack_columns(profiles, len(ranks)), seeds.row_indices
        for column in weights.T:
            column /= np.bincount(rows, column)[rows]
        overlaps = np.sqrt(self._compute_overlaps(seeds, weights, items))
        features = {
            f"terms_{profile}[{name}]": values
            for name, matrix in zip(self.column_names.strings, overlaps, strict=True)
            for profile, values in zip(profiles, matrix, strict=True)
        }
        if self.vectors.shape[1]:
            queries = normalize_rows(self.index.sum_vectors(seeds, weights))
            cosines = self.index.score_items(queries, items)
            features |= zip([f"vector_{profile}" for profile in profiles], cosines, strict=True)
        if len(self.number_names):
            quantiles = self.numbers.take(items.values, axis=0, mode="clip")
            means = VectorIndex(self.numbers).sum_vectors(seeds, weights[:, :1].copy())[:, 0]
            gaps = abs(quantiles - means.repeat(items.lengths, axis=0))
            for name, value, gap in zip(
                self.number_names.strings, quantiles.T, gaps.T, strict=True
            ):
                features |= {f"quantile[{name}]": value, f"quantile_gap[{name}]": gap}
        return features

    def explain(self, query: Query, encoding: RecentItems, score: Attribution) -> Explanations:
        remainder, ((_, seeds), ranks, *_) = score.total, encoding
        for name in self.number_names.strings:
            features = f"quantile[{name}]", f"quantile_gap[{name}]"
            total = sum(score.contributions.get(feature, 0) for feature in features)
            remainder -= total
            yield Explanation(f"the {name} {'fits' if total > 0 else 'fits less well'}", total)
        targets = RaggedArray.from_singletons(np.full(len(seeds), score.item))
        weights = self.compute_similarity(seeds, targets) ** 2 * RECENCY_DECAY**ranks
        texts = "similar to {}", "unlike the earlier items"
        yield from score.divide(remainder, seeds, weights, *texts)

    def is_valid(self, user_count: int, item_count: int) -> bool:
        row_count, term_count = len(self.terms.neighbors.offsets) - 1, len(self.term_columns)
        return (
            self.terms.is_valid(term_count, 1)
            and self.postings.is_valid(item_count, 1)
            and len(self.postings.neighbors.offsets) == term_count + 1
            and RaggedArray.from_singletons(self.term_columns).is_valid(len(self.column_names))
            and self.numbers.shape == (row_count, len(self.number_names))
            and len(self.vectors) == row_count <= item_count
        )

    def _compute_overlaps(self, seeds: RaggedArray, weights: Floats, items: RaggedArray) -> Floats:
        sums = np.zeros((len(self.column_names), weights.shape[1], len(items.values)), np.float32)
        indices = get_index_buffer(len(self.term_columns))
        _add_overlaps(self.terms, self.term_columns, seeds, weights, items, sums, indices)
        return sums


def _build_postings(weights: sparse.csr_array, user_counts: Floats) -> WeightedAdjacency:
    by_term = weights.T.tocsr()
    items = RaggedArray.from_csr(by_term)
    scores = by_term.data * user_counts[items.values] ** np.float32(0.1)
    mask = items.mask_top_k(scores, MAX_POSTINGS)
    return WeightedAdjacency(items.filter(mask), scores[mask, None])


def _compute_quantiles(values: Floats) -> Floats:
    known = np.sort(values[~np.isnan(values)])
    ranks = known.searchsorted(values, "left") + known.searchsorted(values, "right")
    return np.where(np.isnan(values), 0, ranks / max(1, len(known)) - 1)


@kernel
def _add_overlaps(
    terms: WeightedAdjacency,
    term_columns: Ints,
    seeds: RaggedArray,
    weights: Floats,
    items: RaggedArray,
    sums: Floats,
    indices: Ints,
) -> None:
    """sums[column, profile, pair] = the item's terms . the sum over seeds of weight * terms."""
    (offsets, values), last = terms.neighbors, len(terms.neighbors.offsets) - 1
    user_terms = np.empty(len(indices), np.int32)
    profiles = np.empty((len(indices), weights.shape[1]), np.float32)
    for user in range(len(seeds.offsets) - 1):
        count = 0
        for seed in range(seeds.offsets[user], seeds.offsets[user + 1]):
            item = seeds.values[seed]
            for edge in range(offsets[min(item, last)], offsets[min(item + 1, last)]):
                term = values[edge]
                weight = terms.weights[edge, 0]
                is_new = indices[values[edge]] < 0
                if is_new:
                    indices[term], user_terms[count] = count, term
                    count += 1
                for profile in range(weights.shape[1]):
                    total = 0 if is_new else profiles[indices[term], profile]
                    profiles[indices[term], profile] = total + weights[seed, profile] * weight
        for pair in range(items.offsets[user], items.offsets[user + 1]):
            item = items.values[pair]
            for edge in range(offsets[min(item, last)], offsets[min(item + 1, last)]):
                index, column = indices[values[edge]], term_columns[values[edge]]
                for profile in range(weights.shape[1] if index >= 0 else 0):
                    sums[column, profile, pair] += profiles[index, profile] * terms.weights[edge, 0]
        for index in range(count):
            indices[user_terms[index]] = -1
