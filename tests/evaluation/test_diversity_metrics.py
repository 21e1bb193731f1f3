import numpy as np
import pytest

from recns.evaluation import metrics


def test_concentration_is_the_gini_coefficient():
    assert metrics.compute_concentration(np.array([5, 5, 5, 5])) == 0
    assert metrics.compute_concentration(np.array([0, 8, 0, 0])) == 0.75


def test_intra_list_similarity_is_the_mean_pairwise_cosine():
    embeddings = np.array([[1, 0], [1, 0], [0, 1]], np.float32)
    lists = np.array([[0, 1, 2], [0, 1, -1], [2, -1, -1]])
    assert metrics.compute_intra_list_similarity(lists, embeddings) == pytest.approx([1 / 3, 1, 0])
