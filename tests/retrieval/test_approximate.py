from unittest.mock import Mock

import faiss
import numpy as np
import pytest
from servers import get_recommended_ids, serve_in_process

from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, sort_heaps
from recns.kernels.vector_index import VectorIndex
from recns.retrieval import approximate


@pytest.mark.parametrize("allowed_fraction", [1, 0.3, 0.01])
def test_approximate_search_has_high_recall_and_applies_filters(allowed_fraction, monkeypatch):
    monkeypatch.setattr(approximate, "PROBED_ITEMS", 800)
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(20, 16)).repeat(500, axis=0)
    vectors = (centroids + rng.normal(0, 0.5, centroids.shape)).astype(np.float32)
    queries, is_allowed = vectors[::200].copy(), rng.random(len(vectors)) < allowed_fraction
    excluded_items = RaggedArray.from_singletons(np.arange(0, len(vectors), 200))
    expected, actual = (
        sort_heaps(index.search(queries, TopKFilter(is_allowed, excluded_items, 10)))[0]
        for index in (VectorIndex(vectors), approximate.ApproximateIndex(vectors))
    )
    assert is_allowed[actual].all()
    assert np.mean([np.isin(*lists).mean() for lists in zip(expected, actual, strict=True)]) > 0.95


def test_filter_that_allows_one_cluster_gives_a_full_list(monkeypatch):
    # A cluster has more items than PROBED_ITEMS, so the search probes cells and is not exhaustive.
    monkeypatch.setattr(approximate, "PROBED_ITEMS", 200)
    rng, clusters = np.random.default_rng(0), np.arange(10).repeat(500)
    centroids = rng.normal(size=(10, 16)).astype(np.float32)
    vectors = centroids[clusters] + rng.normal(0, 0.2, (len(clusters), 16)).astype(np.float32)
    index = approximate.ApproximateIndex(vectors)
    for cluster in range(10):
        top_k = TopKFilter(clusters == cluster, RaggedArray.empty(len(centroids)), 10)
        items = sort_heaps(index.search(centroids, top_k))[0]
        assert (items >= 0).all()
        assert (clusters[items] == cluster).all()
        assert [len(set(row)) for row in items] == [10] * len(centroids)


@pytest.mark.parametrize(("threshold", "is_clustered"), [(10**6, False), (10, True)])
def test_a_server_clusters_only_a_large_catalogue(
    timed_model, tmp_path, monkeypatch, threshold, is_clustered
):
    monkeypatch.setattr(approximate, "MIN_APPROXIMATE_ITEMS", threshold)
    monkeypatch.setattr(approximate, "PROBED_ITEMS", 1)
    monkeypatch.setattr(approximate, "PROBED_PER_RESULT", 4)
    monkeypatch.setattr(faiss, "Kmeans", kmeans := Mock(wraps=faiss.Kmeans))
    timed_model.save(tmp_path / "m")
    with serve_in_process(tmp_path / "m") as client:
        assert kmeans.called == is_clustered
        expected = list(timed_model.recommend("shopper-1")["item_id"])
        assert get_recommended_ids(client, "shopper-1") == expected
