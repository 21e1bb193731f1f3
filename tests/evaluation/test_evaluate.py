import numpy as np
import pytest
import pytrec_eval
from helpers import log_of

from recns import RecnsError
from recns.config.metrics import Metric
from recns.data.interactions import InteractionMatrix
from recns.evaluation.baselines import fit_popularity
from recns.evaluation.dot_product import DotProductRecommender
from recns.evaluation.evaluate import evaluate_means
from recns.evaluation.held_out import HeldOut

TREC_NAMES = {
    "recall": "recall_{k}",
    "ndcg": "ndcg_cut_{k}",
    "precision": "P_{k}",
    "hit_rate": "success_{k}",
    "map": "map_cut_{k}",
    "mrr": "recip_rank",
}
TRAIN = InteractionMatrix.from_events(
    log_of(("u", "a"), ("v", "a"), ("v", "b"), ("w", "b"), ("w", "a"), ("w", "c"))
)


def evaluate_events(recommender, test, *metric_names):
    held_out, metrics = HeldOut.from_events(test, TRAIN), list(map(Metric.parse, metric_names))
    return evaluate_means(recommender, held_out, metrics) | held_out.counts


@pytest.mark.parametrize("k", [1, 7, 20, 500])
def test_evaluate_matches_trec_eval_on_the_recommendations(model, shop, k):
    train_pairs, test_pairs = (
        set(map(tuple, events.to_frame().query("clicked == 1").values[:, :2])) for events in shop
    )
    qrels, run = {}, {}
    for user, item in test_pairs:
        qrels.setdefault(user, {})[item] = 1
    recommendations = model.recommend(list(qrels), k=k)
    for user, item, rank in recommendations[["user_id", "item_id", "rank"]].values:
        run.setdefault(user, {})[item] = -float(rank)
    trec_names = {f"{kind}@{k}": template.format(k=k) for kind, template in TREC_NAMES.items()}
    trec_scores = pytrec_eval.RelevanceEvaluator(qrels, set(trec_names.values())).evaluate(run)

    means = model.evaluate(shop[1], [*trec_names, f"coverage@{k}"])
    user_scores = model.evaluate_users(shop[1], trec_names).set_index("user_id")
    for name, trec_name in trec_names.items():
        expected = {user: scores[trec_name] for user, scores in trec_scores.items()}
        assert user_scores[name].to_dict() == pytest.approx(expected)
        assert means[name] == pytest.approx(user_scores[name].mean())
    expected_coverage = recommendations["item_id"].nunique() / len(model.item_ids)
    assert means[f"coverage@{k}"] == pytest.approx(expected_coverage)
    assert means["repeated_clicks"] == len(test_pairs & train_pairs) > 0


def test_unknown_users_and_items_are_counted():
    test = log_of(("u", "b"), ("u", "new"), ("u", "a"), ("x", "a"), ("v", "a"))
    assert evaluate_events(fit_popularity(TRAIN), test, "recall@2") == {
        "recall@2": (0.5 + 1) / 2,
        "users": 2,
        "clicks": 3,
        "unknown_users": 1,
        "unknown_items": 1,
        "clicks_on_unknown_items": 1,
        "repeated_clicks": 2,
    }


def test_auc_ranks_unknown_items_last():
    test = log_of(("u", "c", 1), ("u", "b", 0), ("u", "new", 0), ("u", "newer", 0))
    assert evaluate_events(fit_popularity(TRAIN), test, "auc")["auc"] == pytest.approx(2 / 3)
    test = log_of(("u", "new", 1), ("u", "b", 1), ("u", "c", 0))
    assert evaluate_events(fit_popularity(TRAIN), test, "auc")["auc"] == pytest.approx(1 / 2)


def test_constant_scores_give_chance_results():
    recommender = DotProductRecommender.from_item_scores(TRAIN, np.zeros(3))
    result = evaluate_events(recommender, log_of(("u", "c", 1), ("u", "b", 0)), "recall@1", "auc")
    assert (result["recall@1"], result["auc"]) == (0, 0.5)


def test_nan_embeddings_are_rejected():
    with pytest.raises(RecnsError, match="not all finite"):
        DotProductRecommender(TRAIN, np.full((3, 1), np.nan), np.ones((3, 1)))


@pytest.mark.parametrize(
    ("event", "metric_name", "message"),
    [
        (("u", "a"), "recall@1", "nothing to score"),
        (("u", "b"), "auc", "both a positive and an impression"),
        (("u", "b"), "recall@0", "Unknown metric"),
        (("u", "b"), "f1@5", "Unknown metric"),
    ],
)
def test_invalid_input_is_rejected(event, metric_name, message):
    with pytest.raises(RecnsError, match=message):
        evaluate_events(fit_popularity(TRAIN), log_of(event), metric_name)
