"""Scores a model's next-click and basket heads, and their baselines, on test events."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recns.config.inference import BASKET, NEXT_CLICK, RequestType
from recns.config.metrics import Metric
from recns.data.events import Events
from recns.data.histories import sort_by_user
from recns.data.visitors import resolve_visitors
from recns.evaluation.examples import evaluate_examples
from recns.evaluation.requests import build_request_examples
from recns.kernels import Floats
from recns.model.state import ModelState
from recns.ranking.ranker import RankerHeads

REQUEST_METRIC = Metric("ndcg", 10)
MAX_REQUESTS: dict[RequestType, int] = {NEXT_CLICK: 1000, BASKET: 500}
"""A sample, because each request costs more than a user's list."""


class RequestScores(NamedTuple):
    """REQUEST_METRIC of each request, in the same order for the model and for each baseline."""

    model: Floats
    baselines: dict[str, Floats]


def evaluate_requests(state: ModelState, test: Events) -> dict[RequestType, RequestScores]:
    """Replay the test events after the model's now, for each type that has a head and a request."""
    limits = {name: limit for name, limit in MAX_REQUESTS.items() if state.has_head(name)}
    cutoff, trained = state.timeline, state.events
    if not limits or test.timestamps is None or not (test.timestamps > cutoff.now).any():
        return {}
    # A trained event with an outlying timestamp must not be replayed.
    trained = replace(trained, timestamps=np.minimum(trained.get_column("timestamps"), cutoff.now))
    events = trained.concatenate(test.select(test.timestamps > cutoff.now))
    events = resolve_visitors(sort_by_user(events))
    pipeline = state.pipeline.observe(events.select(slice(0)), cutoff)  # a copy with the new items
    replayed = build_request_examples(pipeline, events, cutoff, limits, len(trained.user_ids))
    scores = {}
    for request_type, examples in replayed.items():
        head = pipeline.request_heads[request_type]
        model, *baselines = (
            evaluate_examples(examples, RankerHeads.from_ranker(ranker), REQUEST_METRIC)
            for ranker in (head.ranker, *head.baselines.values())
        )
        by_name = dict(zip(head.baselines, baselines, strict=True))
        scores[request_type] = RequestScores(model, by_name)
    return scores


def evaluate_request_means(state: ModelState, test: Events) -> dict[str, float]:
    """Return keys such as "basket ndcg@10", "basket ndcg@10, trending" and "basket requests"."""
    means: dict[str, float] = {}
    for request_type, (model, baselines) in evaluate_requests(state, test).items():
        key = f"{request_type} {REQUEST_METRIC}"
        means[key] = float(model.mean())
        means |= {f"{key}, {name}": float(values.mean()) for name, values in baselines.items()}
        means[f"{request_type} requests"] = len(model)
    return means
