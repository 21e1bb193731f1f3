"""The ranker's training examples: queries at a cutoff, with labelled candidates."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from recns.config.inference import NEXT_VISIT
from recns.kernels import Floats, Ints, Mask
from recns.kernels.parallel import BATCH_SIZE, map_batches
from recns.kernels.ragged import RaggedArray, find_entries
from recns.ranking.pipeline import Encodings, Pipeline
from recns.ranking.ranker import stack_features
from recns.retrieval.base import Features
from recns.retrieval.query import Query
from recns.retrieval.registry import is_declared


class ExampleBatch(NamedTuple):
    candidates: RaggedArray
    feature_names: tuple[str, ...]
    matrix: Floats
    """Features x candidates, in half precision."""
    labels: Mask
    relevant_counts: Ints
    """Each query's relevant items, among the candidates or not."""
    is_cold_start: Mask

    @property
    def features(self) -> Features:
        return dict(zip(self.feature_names, self.matrix, strict=True))


@dataclass(frozen=True)
class RankingExamples:
    """Keeps only queries with a relevant candidate. The others have no gradient, and score 0."""

    batches: tuple[ExampleBatch, ...] = ()
    query_count: int = 0

    @classmethod
    def from_query(
        cls, pipeline: Pipeline, query: Query, relevant: csr_array, items: RaggedArray | None = None
    ) -> Self:
        """Label `items`, or else the pipeline's candidates. `relevant` has a row for each query."""

        def build_batch(rows: Ints) -> ExampleBatch:
            batch = query.take(rows)
            if items is not None:
                return _label_candidates(pipeline, batch, items.take(rows)[0], relevant[rows])
            encodings = pipeline.encode(batch)
            candidates = pipeline.retrieve_candidates(batch, encodings)
            reused = None if query.request_type == NEXT_VISIT else encodings
            return _label_candidates(pipeline, batch, candidates, relevant[rows], reused)

        rows = np.arange(len(query.histories), dtype=np.int32)
        batches = map_batches(build_batch, rows, BATCH_SIZE if items is None else 1024)
        return cls(tuple(batch for batch in batches if len(batch.labels)), len(rows))

    def __len__(self) -> int:
        return sum(len(batch.relevant_counts) for batch in self.batches)

    def __add__(self, other: "RankingExamples") -> "RankingExamples":
        return RankingExamples(self.batches + other.batches, self.query_count + other.query_count)

    def take_latest(self, min_count: int) -> "RankingExamples":
        """Return the last batches that hold at least `min_count` examples, or all."""
        totals = np.cumsum([len(batch.relevant_counts) for batch in self.batches[::-1]])
        latest = RankingExamples(self.batches[::-1][: int(totals.searchsorted(min_count)) + 1])
        return RankingExamples(latest.batches, len(latest))


def _label_candidates(
    pipeline: Pipeline,
    query: Query,
    candidates: RaggedArray,
    relevant: csr_array,
    encodings: Encodings | None = None,
) -> ExampleBatch:
    """Without `encodings`, only the queries with a relevant candidate are encoded again."""
    labels = find_entries(relevant, candidates.row_indices, candidates.values) >= 0
    rows, features = np.unique(candidates.row_indices[labels]), Features()
    if encodings is not None:
        kept = candidates.filter(np.isin(candidates.row_indices, rows))
        features = pipeline.compute_features(query, encodings, kept)
    query, (candidates, indices) = query.take(rows), candidates.take(rows)
    if encodings is None and len(rows):
        features = pipeline.compute_features(query, pipeline.encode(query), candidates)
    if undeclared := [name for name in features if not is_declared(name)]:
        raise TypeError(f"The features {undeclared} are missing from their `feature_groups`.")
    matrix = stack_features(features, names := tuple(features), len(indices)).astype(np.float16)
    counts, is_cold_start = np.diff(relevant.indptr)[rows], query.histories.is_cold_start
    return ExampleBatch(candidates, names, matrix, labels[indices], counts, is_cold_start)
