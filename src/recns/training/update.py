"""Updates a model with new events: the retrievers are refitted, and the ranker stays."""

from dataclasses import replace

import numpy as np

from recns.data.events import ANONYMOUS_USER, Events
from recns.data.ids import UNKNOWN
from recns.data.times import get_robust_range
from recns.data.visitors import resolve_visitors
from recns.errors import RecnsError
from recns.evaluation.significance import compute_margin_of_error
from recns.kernels import Floats, Ints
from recns.kernels.parallel import map_batches
from recns.model.state import ModelState
from recns.model.update_validation import FORCE_HINT, prepare_update
from recns.nn.embeddings import build_training_interactions
from recns.nn.training.loop import Runtime
from recns.retrieval.query import Query
from recns.retrieval.registry import fit_retrievers
from recns.retrieval.training_data import TrainingContext, TrainingData
from recns.training.fit import fit_model
from recns.training.retriever_trainer import FINAL_EPOCHS, RetrieverTrainer, get_parameters

MIN_PROBE_USERS, MAX_PROBE_USERS = 20, 1000
MIN_CHECKED_FRACTION = 0.01
"""Fewer new events, relative to the old, change too little to need the regression check."""
MIN_SCORE_RATIO = 0.7
"""A new model that scores below this fraction of the old one, beyond noise, is rejected."""


def update_model(
    old: ModelState, new_events: Events, epochs: int | None, runtime: Runtime, force: bool
) -> ModelState:
    events, new_events = prepare_update(old, new_events)
    if not len(new_events):
        return old
    items, settings, timeline = old.items.reindex(events.item_ids), old.settings, old.timeline
    if "legacy" in old.pipeline.retrievers:  # a model of format 1 has no ranker to keep
        settings = settings.with_overrides({"epochs": epochs, "stop_at": None} if epochs else {})
        new = fit_model(events, items, None, settings, runtime)
        return replace(new, tombstones=old.tombstones, provenance=old.provenance)

    if timeline.kind != "none" and events.timestamps is not None:
        now = get_robust_range(events.timestamps)[1]
        if now > timeline.now + timeline.horizon / 1e5:
            timeline = timeline._replace(now=now)
    visitor_events = resolve_visitors(events)
    build_training_interactions(visitor_events, settings)
    trainer = RetrieverTrainer(settings, runtime, get_parameters(old.pipeline.retrievers))
    data = TrainingData.from_events(visitor_events, timeline, items)
    new = old.with_retrievers(trainer.fit(data, "Updating", FINAL_EPOCHS, epochs))
    summary = trainer.update_summary(old.summary, None)
    new = replace(new, events=events, timeline=timeline, items=items, summary=summary)
    if not force and len(new_events) >= MIN_CHECKED_FRACTION * len(old.events):
        _check_for_regression(old, new, new_events)
    return new


def _check_for_regression(old: ModelState, new: ModelState, events: Events) -> None:
    """Each model is probed on its own latest users, so that moving trends do not count."""
    last_ages = np.append(old.histories.ages, 0)[old.histories.offsets[1:] - 1]
    draws = np.random.default_rng(0).random(max(len(old.histories), len(new.histories)))
    active = np.unique(events.users[events.clicked & (events.users != ANONYMOUS_USER)])
    before = _compute_hits(old, np.lexsort((draws[: len(last_ages)], last_ages)))
    after = _compute_hits(new, active[np.argsort(draws[active])])
    if min(len(before), len(after)) < MIN_PROBE_USERS:
        return
    threshold = MIN_SCORE_RATIO * (before.mean() - compute_margin_of_error(before))
    if after.mean() + compute_margin_of_error(after) < threshold:
        raise RecnsError(
            f"With these rows the model scores clearly worse: its top 20 holds {after.mean():.1%} "
            f"of users' last items, and held {before.mean():.1%}. Check the file. {FORCE_HINT}"
        )


def _compute_hits(state: ModelState, users: Ints) -> Floats:
    """Return whether each user's last item is in their top 20, once the counts leave it out."""
    positives, events = state.histories.positives.items, state.visitor_events
    users = np.sort(users[positives.lengths[users] > 2][:MAX_PROBE_USERS]).astype(np.int32)
    hidden = np.full(len(state.histories) + 1, UNKNOWN)  # the last is for anonymous rows
    hidden[users] = positives.values[positives.offsets[users]]
    events = events.select(events.items != hidden[events.users])
    data = TrainingData.from_events(events, state.timeline, state.items)
    kept = {name: each for name, each in state.pipeline.retrievers.items() if each.is_learned}
    context = TrainingContext(state.settings, retrievers=kept)
    pipeline = replace(state.pipeline, retrievers=fit_retrievers(data, context))

    def probe_batch(batch: Ints) -> Floats:
        histories = replace(data.histories.take(batch), users=np.full_like(batch, UNKNOWN))
        items, _ = pipeline.recommend(Query(histories, state.catalogue, "clicked", 20))
        return (items == hidden[batch, None]).any(axis=1).astype(float)

    return np.concatenate(map_batches(probe_batch, users))
