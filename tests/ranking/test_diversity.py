import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recns.ranking.diversity import POPULARITY_PENALTY, SIMILARITY_PENALTY, diversify
from recns.retrieval.query import Query


@given(st.integers(0, 99), st.integers(1, 20), st.floats(0.01, 1))
def test_selection_matches_a_greedy_loop(seed, k, diversity):
    rng = np.random.default_rng(seed)
    embeddings, popularity = rng.normal(size=(40, 3)).astype("f"), rng.random(40).astype("f")
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    items, scores = np.append(rng.permutation(40)[:30], [-1, -1]), -np.sort(-rng.normal(size=32))
    selected = []

    def compute_marginal_score(rank):
        similarity = (embeddings[items[selected]] @ embeddings[items[rank]]).max(initial=0)
        penalty = SIMILARITY_PENALTY * similarity**2 + POPULARITY_PENALTY * popularity[items[rank]]
        return scores[rank] - diversity * penalty

    for _ in range(20):
        selected.append(max(set(range(30)) - set(selected), key=compute_marginal_score))
    lists = items[None].astype(np.int32), scores[None].astype(np.float32)
    actual, _ = diversify(*lists, Query(None, k=k, diversity=diversity), embeddings, popularity)
    assert actual[0].tolist() == items[sorted(selected[:10]) + sorted(selected[10:])][:k].tolist()


def test_variety_lowers_intra_list_similarity_and_concentration(timed_split, timed_model):
    metrics = "ndcg@10", "concentration@10", "likeness@10"
    zero, default, low, maximum = (
        timed_model.evaluate(timed_split[1], metrics, variety=variety)
        for variety in (0, None, 0.2, 1)
    )
    assert zero["likeness@10"] > low["likeness@10"] > maximum["likeness@10"]
    assert default != zero
    assert zero["concentration@10"] > maximum["concentration@10"]
    assert default["ndcg@10"] > 0.99 * zero["ndcg@10"] > maximum["ndcg@10"]
