import numpy as np
import pytest
from retriever_helpers import create_random_data

from recns.retrieval.query import Query


@pytest.mark.parametrize("exclude", ["nothing", "clicked", "shown"])
def test_excluded_items_follow_exclude(exclude):
    data, positives, impressions, _ = create_random_data()
    excluded = Query(data.histories, exclude=exclude).excluded_items
    actual = np.zeros_like(positives)
    actual[excluded.row_indices, excluded.values] = True
    expected = {"nothing": False, "clicked": positives, "shown": positives | impressions}
    np.testing.assert_array_equal(actual, expected[exclude])


@pytest.mark.parametrize(
    ("k", "depth_factor", "expected"), [(10, 1, 50), (10, 0.5, 25), (41, 1, 103), (900, 1, 500)]
)
def test_candidate_depth_grows_with_k_up_to_the_item_count(k, depth_factor, expected):
    query = Query(create_random_data()[0].histories, np.ones(500, bool), k=k)
    assert query.get_candidate_filter(depth_factor).k == expected
