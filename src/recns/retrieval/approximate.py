"""Approximate search of a large embedding table, through an inverted file that FAISS builds."""

from functools import cached_property

import numpy as np

from recns.kernels import Floats, Ints
from recns.kernels.ragged import RaggedArray, group_indices
from recns.kernels.top_k import TopKFilter, select_top_k
from recns.kernels.vector_index import VectorIndex

MIN_APPROXIMATE_ITEMS = 200_000
PROBED_ITEMS, PROBED_PER_RESULT = 8000, 20
"""Allowed items that a query is compared with, about: the larger of the two counts."""
MEAN_CELL_SIZE = 250


class ApproximateIndex(VectorIndex):
    """Clusters the items by k-means, and probes cells in order of their centroids' scores."""

    @cached_property
    def _cells(self) -> tuple[Floats, RaggedArray]:
        import faiss

        faiss.omp_set_num_threads(1)  # OpenMP's threads would not survive the workers' fork
        count = max(1, len(self.vectors) // MEAN_CELL_SIZE)
        kmeans = faiss.Kmeans(self.vectors.shape[1], count, niter=8, max_points_per_centroid=40)
        kmeans.train(self.vectors)
        return np.asarray(kmeans.centroids), group_indices(kmeans.assign(self.vectors)[1], count)

    def search(self, queries: Floats, top_k: TopKFilter) -> Ints:
        allowed = top_k.allowed_items[: len(self.vectors)]
        allowed_count = np.count_nonzero(allowed)
        target = max(PROBED_ITEMS, PROBED_PER_RESULT * top_k.k)

        def probe_cells(query: Floats) -> Ints:
            """Probe twice as many cells until they hold enough allowed items."""
            centroids, cells = self._cells
            order, size = np.argsort(-(centroids @ query)), target * len(allowed) / allowed_count
            while True:
                count = np.cumsum(cells.lengths[order]).searchsorted(size) + 1
                items = cells.take(order[:count])[0].values
                if allowed[items].sum() >= target / 2 or count >= len(order):
                    return items[allowed[items]]
                size *= 2

        find_items = probe_cells if allowed_count > target else lambda _: np.flatnonzero(allowed)
        empty = np.empty(0, np.int32)
        items = RaggedArray.from_lists([find_items(row) if row.any() else empty for row in queries])
        return select_top_k(items, self.score_items(queries[:, None], items)[0], top_k)


def create_serving_index(vectors: Floats) -> VectorIndex:
    return (ApproximateIndex if len(vectors) >= MIN_APPROXIMATE_ITEMS else VectorIndex)(vectors)
