"""Item-to-item similarity from behaviour and content."""

from typing import cast

import numpy as np

from recns.kernels import Floats, Ints
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, merge_heaps, select_first_k, select_top_k, sort_heaps
from recns.ranking.pipeline import Pipeline
from recns.retrieval.item_knn import ItemKNNRetriever

SIMILARITY_SHRINKAGE = 10
"""Collaborative similarity has confidence user_count / (user_count + SIMILARITY_SHRINKAGE)."""


def search_similar_items(
    pipeline: Pipeline, anchors: Ints, top_k: TopKFilter
) -> tuple[Ints, Floats]:
    """score = w * behaviour + (1 - w) * content, where w = 0.1 + 0.75 * the anchor's confidence.

    behaviour = (embedding cosine + sqrt(neighbour cosine)) / 2 * (1 + the item's confidence) / 2.
    """
    index = pipeline.embeddings.cosine_index
    popularity = pipeline.popularity
    content = pipeline.content
    knn = cast(ItemKNNRetriever | None, pipeline.retrievers.get("neighbours"))
    seeds, ones = RaggedArray.from_singletons(anchors), np.ones((len(anchors), 1), np.float32)
    size, queries = len(top_k.allowed_items), index.sum_vectors(seeds, ones)
    wide = top_k._replace(k=top_k.k + 100 * bool(knn or content))
    heaps = [index.search(queries[:, 0], wide), select_first_k(popularity.rankings[-1], top_k)]
    if knn:
        heaps.append(select_top_k(*knn.graph.propagate(seeds, ones[:, 0], size), wide))
    if content:
        heaps += content.search(seeds, ones[:, 0], wide)
    items = merge_heaps(heaps, size)

    def get_confidence(indices: Ints) -> Floats:
        return 1 - SIMILARITY_SHRINKAGE / (SIMILARITY_SHRINKAGE + popularity.user_counts[indices])

    scores = index.score_items(queries, items)[0]
    if knn:
        scores = (scores + np.sqrt(knn.graph.sum_weights(seeds, ones, items, size)[1, 0])) / 2
        scores *= (1 + get_confidence(items.values)) / 2
    if content:
        weights = (0.1 + 0.75 * get_confidence(anchors)).repeat(items.lengths)
        scores = weights * scores + (1 - weights) * content.compute_similarity(anchors, items)
    return sort_heaps(select_top_k(items, scores.astype(np.float32), top_k))
