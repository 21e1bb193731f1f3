import numpy as np
from retriever_helpers import CONTEXT, compute_feature_matrices, create_random_data
from scipy.sparse import csr_array

from recns.kernels.ragged import RaggedArray
from recns.ranking.examples import RankingExamples
from recns.ranking.pipeline import Pipeline
from recns.retrieval.popularity import PopularityRetriever
from recns.retrieval.query import Query

DATA = create_random_data()[0]


def create_examples(relevant_items):
    """Label candidates 1, 2 and 3 for one user per list of `relevant_items`."""
    pipeline = Pipeline({"trending": PopularityRetriever.fit(DATA, CONTEXT)}, None)
    relevant = csr_array(np.array([np.isin(np.arange(14), items) for items in relevant_items]))
    query = Query(DATA.histories.take(np.arange(len(relevant_items), dtype=np.int32)))
    candidates = RaggedArray.from_lists([np.arange(1, 4)] * len(relevant_items))
    return RankingExamples.from_query(pipeline, query, relevant, candidates)


def test_only_queries_with_a_relevant_candidate_are_kept():
    examples = create_examples([[1, 9], [9], [2, 3, 7]])
    (batch,) = examples.batches
    assert (len(examples), examples.query_count) == (2, 3)
    assert batch.labels.tolist() == [True, False, False, False, True, True]
    assert batch.relevant_counts.tolist() == [2, 3]
    features = compute_feature_matrices(PopularityRetriever.fit(DATA, CONTEXT), DATA.histories)
    expected = features["gap[first_age]"][[0, 2], 1:4].ravel().astype(np.float16)
    np.testing.assert_array_equal(batch.features["trending.gap[first_age]"], expected)


def test_take_latest_returns_the_fewest_last_batches_with_min_count():
    examples = create_examples([[1]] * 4) + create_examples([[1], [9]]) + create_examples([[1]] * 2)
    examples += RankingExamples()
    assert (len(examples), examples.query_count) == (7, 8)
    assert [len(examples.take_latest(count)) for count in (1, 2, 3, 4, 99)] == [2, 2, 3, 7, 7]
