import numpy as np
import pytest
from helpers import log_of
from retriever_helpers import (
    assert_features_close,
    compute_feature_matrices,
    compute_recency_ranks,
    create_random_data,
    retrieve_candidate_sets,
    select_top_sets,
)

import recns
from recns.kernels.matrices import normalize_rows
from recns.retrieval.next_item import NextItemRetriever


@pytest.mark.usefixtures("small_candidate_depth")
def test_features_and_candidates_match_the_dense_formulas():
    data, positives, _, ages = create_random_data()
    contexts, targets = np.random.default_rng(0).normal(size=(2, 14, 4)).astype(np.float32)
    retriever, ranks = NextItemRetriever(contexts, targets), compute_recency_ranks(positives, ages)
    expected = {
        name: normalize_rows((positives * weights) @ contexts) @ targets.T
        for name, weights in (("recent", 0.7**ranks), ("last", ranks == 0))
    }
    assert_features_close(compute_feature_matrices(retriever, data.histories), expected)
    candidates = retrieve_candidate_sets(retriever, data.histories)
    assert candidates == select_top_sets(expected["recent"], 4, -np.inf)


@pytest.mark.usefixtures("few_ranker_steps")
def test_fit_trains_the_next_item_embeddings():
    # Every user walks 6 steps along a cycle of 40 items. By chance, 3 of 39 items would count.
    rows = [(user, (user + step) % 40, 1, step) for user in range(120) for step in range(6)]
    state = recns.fit(log_of(*rows), search=[], epochs=8, steps=1, valid=None).state
    retriever, item_ids = state.pipeline.retrievers["sequences"], state.items.ids.raw.astype(int)
    scores = retriever.contexts @ retriever.targets.T
    np.fill_diagonal(scores, -np.inf)
    steps_ahead = (item_ids[scores.argmax(axis=1)] - item_ids) % 40
    assert (steps_ahead <= 3).mean() > 0.9
