"""Detection of k-core filtered logs, in which a low user count reveals a held-out event."""

import numpy as np
import pytest
from helpers import log_of_matrix
from retriever_helpers import CONTEXT, compute_user_features

from recns.data.item_table import ItemTable
from recns.data.timeline import Timeline
from recns.retrieval.popularity import PopularityRetriever
from recns.retrieval.training_data import TrainingData


def create_data_with_user_counts(user_counts):
    events = log_of_matrix((np.arange(12)[:, None] < np.array(user_counts)).astype(int))
    return TrainingData.from_events(
        events, Timeline("none"), ItemTable.empty().reindex(events.item_ids)
    )


@pytest.mark.parametrize(
    ("item_count", "mode", "expected"),
    [(1001, 2, 0), (1001, 3, 5), (1001, 7, 7), (1001, 10, 10), (1001, 11, 0), (1000, 7, 0)],
)
def test_k_core_threshold_is_the_most_frequent_user_count(item_count, mode, expected):
    data = create_data_with_user_counts([0, 1, 12, *[mode] * (item_count - 3)])
    assert data.k_core_threshold == expected
    assert data.clipped_user_counts[:3].tolist() == [max(1, expected), max(1, expected), 12]


@pytest.mark.parametrize(
    ("item_count", "counts", "is_unseen"), [(1000, [5, 5, 5, 9], 0), (100, [1, 4, 5, 9], 1)]
)
def test_popularity_features_hide_counts_below_the_threshold(item_count, counts, is_unseen):
    data = create_data_with_user_counts([1, 4, 5, 9, 0, *[5] * item_count])
    features = compute_user_features(PopularityRetriever.fit(data, CONTEXT), data, "0", "01234")
    np.testing.assert_allclose(np.exp(features["positives[inf]"][:4]) - 0.1, counts, rtol=1e-5)
    assert features["is_unseen"].tolist() == [0, 0, 0, 0, is_unseen]
