"""The default against ALS and EASE, tuned on validation data, on logs it was not designed on."""

import numpy as np
import scipy
from common import get_split_paths, parse_arguments, print_row
from validation import create_validator

import recns
from recns.config.metrics import Metric
from recns.config.presets import resolve_settings
from recns.data.interactions import InteractionMatrix
from recns.evaluation import baselines
from recns.evaluation.dot_product import DotProductRecommender
from recns.evaluation.evaluate import evaluate_means
from recns.evaluation.held_out import HeldOut

METRICS = "recall@20", "ndcg@20"


class DenseItemRecommender(DotProductRecommender):
    """Scores that are a user's clicks times a full item matrix."""

    def __init__(self, interactions, weights):
        super().__init__(
            interactions, np.ones((interactions.n_users, 1)), np.ones((interactions.n_items, 1))
        )
        self.weights = weights

    def recommend(self, users, k):
        clicks = self.feedback.clicks[users].astype(np.float32) * (users >= 0)[:, None]
        scores = clicks.astype(np.float32) @ self.weights + 1e-9 * self.feedback.item_degrees
        scores[clicks.nonzero()] = -np.inf
        best = np.argpartition(-scores, k, axis=1)[:, :k]
        return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)


def fit_ease(interactions, penalty):
    """B = I - P / diag(P), with P = (R^T R + penalty I)^-1 (Steck, 2019)."""
    clicks = interactions.clicks.astype(np.float32)
    gram = (clicks.T @ clicks).toarray()
    gram[np.diag_indices_from(gram)] += penalty
    weights = scipy.linalg.inv(gram, overwrite_a=True, assume_a="pos")
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    return DenseItemRecommender(interactions, np.ascontiguousarray(weights))


def fit_tuned_ease(validator, interactions):
    scores = {
        penalty: validator.score(fit_ease(validator.feedback, penalty))
        for penalty in (10, 30, 100, 300, 1000, 3000)
    }
    return fit_ease(interactions, max(scores, key=scores.__getitem__))


def select_most_active(events, users, items):
    """The rows among the users and the items with the most clicks."""
    mask = np.ones(len(events), bool)
    for column, count in ((events.items, items), (events.users, users)):
        mask &= np.isin(
            column, np.argsort(-np.bincount(column, mask & events.clicked), kind="stable")[:count]
        )
    return events.select_compact(mask)


def sample_events(events, fraction):
    return events.select_compact(np.random.default_rng(0).random(len(events)) < fraction)


LOGS = {
    "movietweetings": lambda data_directory: recns.read(
        data_directory / "movietweetings/ratings.dat", format="movielens"
    ),
    "yelp-dense": lambda data_directory: select_most_active(
        recns.read(get_split_paths(data_directory, "yelp2018")[0]), 3000, 2000
    ),
    "gowalla-sparse": lambda data_directory: sample_events(
        select_most_active(recns.read(get_split_paths(data_directory, "gowalla")[0]), 30_000, 6000),
        0.2,
    ),
    "zhihurec-small": lambda data_directory: select_most_active(
        recns.read(get_split_paths(data_directory, "zhihurec")[0]), 600, 1500
    ),
}

if __name__ == "__main__":
    data_directory, names = parse_arguments(__doc__, LOGS)
    print_row(
        "log", "users x items, clicks", "popularity", "ALS", "EASE", "embeddings only", "default"
    )
    for name in names:
        log = LOGS[name](data_directory)
        train, test = log.split(by="auto" if log.timestamps is None else "last")
        interactions, validator = (
            InteractionMatrix.from_events(train),
            create_validator(train, resolve_settings({})),
        )
        held_out, model = HeldOut.from_events(test, interactions), recns.fit(train, progress=False)
        recommenders = [
            baselines.fit_popularity(interactions),
            baselines.fit_als(
                interactions, *baselines.tune_als(validator.feedback, validator.score)
            ),
            fit_tuned_ease(validator, interactions),
        ]
        scores: list = [
            evaluate_means(recommender, held_out, [*map(Metric.parse, METRICS)]).values()
            for recommender in recommenders
        ]
        for variant in (model.vectors_only(), model):
            scores.append(map(variant.evaluate(test, METRICS, exclude="clicked").get, METRICS))
        size = f"{interactions.n_users:,} x {interactions.n_items:,}, {interactions.clicks.nnz:,}"
        print_row(name, size, *(" / ".join(f"{score:.4f}" for score in pair) for pair in scores))
