"""Trains a model at each of several cutoffs, and scores it on the following horizon."""

import logging
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from recns.config.inference import Exclude
from recns.config.metrics import DIVERSITY_METRICS, Metric
from recns.config.settings import Settings
from recns.data.events import ANONYMOUS_USER, Events, format_count
from recns.data.histories import UserHistories, sort_by_user
from recns.data.ids import UNKNOWN
from recns.data.item_table import ItemTable
from recns.data.ranker_splits import HELD_OUT_FRACTION, get_window_masks
from recns.data.timeline import Timeline
from recns.data.visitors import resolve_visitors
from recns.errors import RecnsError
from recns.evaluation.evaluate import evaluate_mean, evaluate_users
from recns.evaluation.model_recommender import ModelRecommender, build_held_out
from recns.evaluation.replay import evaluate_requests
from recns.experiments.backtest_results import ALL_USERS, MODEL, SKIP_REASON, Backtest, Window
from recns.model.request import Request
from recns.model.state import ModelState
from recns.nn.training.loop import Runtime
from recns.ranking.baselines import build_baselines
from recns.ranking.ranker import Ranker, RankerHeads
from recns.retrieval.repeats import has_frequent_repeats
from recns.training.fit import fit_model
from recns.training.validation import ValidationData

logger = logging.getLogger(__name__)

MAX_UNTIMED_WINDOWS = 10


def backtest(
    events: Events,
    item_table: ItemTable,
    window_count: int,
    metric: Metric,
    valid: ValidationData,
    settings: Settings,
    runtime: Runtime,
) -> Backtest:
    """The settings are searched in the earliest window, and reused in the later ones."""
    if not settings.second_stage or not metric.k:
        raise RecnsError(
            "A backtest needs second_stage = true, as in the default preset, and a metric with @k."
        )
    events = events.with_sequence_positions()
    visitor_events = resolve_visitors(events)
    timeline = Timeline.from_events(visitor_events, settings.horizon)
    _check_window_count(visitor_events, timeline, window_count, settings.horizon)
    del visitor_events
    windows, skipped_windows = [], []
    splits = list(_split_windows(events, timeline, window_count, settings.seed))
    needs_again = any(_allows_repeats(train, settings.horizon) for train, _, _ in splits)
    for train, test, name in reversed(splits):
        scored = resolve_visitors(test)
        if not (scored.clicked & (scored.users != ANONYMOUS_USER)).any():
            logger.warning("Skipping %s: %s.", name, SKIP_REASON)
            skipped_windows.append(name)
            continue
        logger.info("Training for %s.", name)
        model = fit_model(train, item_table, valid, settings, runtime)
        settings = model.settings.with_overrides({"rule": settings.rule})
        windows.append(_evaluate_window(model, test, metric, name, needs_again))
    if not windows:
        raise RecnsError("No window has a positive event to score. Choose a longer --horizon.")
    return Backtest(windows, str(metric), events.origin, skipped_windows)


def _check_window_count(
    events: Events, timeline: Timeline, window_count: int, horizon: str | None
) -> None:
    """Raise unless the events before the earliest window span enough time to train on."""

    def is_too_early(offset: int) -> bool:
        train = events.select(get_window_masks(events, timeline, offset)[0])
        try:
            Timeline.from_events(train, horizon)
        except RecnsError:
            return True
        return False

    max_count, reason, span = MAX_UNTIMED_WINDOWS, "", timeline.now - timeline.start
    if timeline.kind == "clock":
        max_count = bisect_left(range(1, int(span / timeline.horizon)), True, key=is_too_early)
        reason = (
            f" It spans {timeline.format_duration(span)}, each window is "
            f"{timeline.format_duration(timeline.horizon)}, and training needs the time before "
            "them. A shorter --horizon fits more."
        )
    if window_count < 1:
        raise RecnsError(f"windows must be 1 or more, not {window_count}.")
    if window_count > max_count:
        raise RecnsError(
            f"This log fits {format_count(max_count, 'window')}, not {window_count}.{reason}"
        )


def _split_windows(
    events: Events, timeline: Timeline, window_count: int, seed: int
) -> Iterator[tuple[Events, Events, str]]:
    """Yield the training events, test events and name of each window, latest first."""
    for offset in range(1, window_count + 1):
        if timeline.kind == "clock":
            train_mask, test_mask, cutoff = get_window_masks(events, timeline, offset)
            name = cutoff.describe_next_horizon()
            yield events.select_compact(train_mask), events.select_compact(test_mask), name
        else:
            by: Literal["last", "random"] = "last" if timeline.kind == "order" else "random"
            events, test = events.split(HELD_OUT_FRACTION, by, seed=seed + offset)
            yield events, test, f"{test.origin}, cut {offset}"


def _allows_repeats(train: Events, horizon: str | None) -> bool:
    """Return whether a model of `train` recommends repeats, and so has the baseline "again"."""
    events = resolve_visitors(sort_by_user(train))
    histories = UserHistories.from_events(events, Timeline.from_events(events, horizon))
    return bool(histories.events.clicked.any()) and has_frequent_repeats(histories)


def _create_baseline(
    model: ModelState, ranker: Ranker, exclude: Exclude = "auto"
) -> ModelRecommender:
    pipeline = replace(model.pipeline, heads=RankerHeads.from_ranker(ranker))
    return ModelRecommender(replace(model, pipeline=pipeline), Request(exclude=exclude, variety=0))


def _evaluate_window(
    model: ModelState, test: Events, metric: Metric, window_name: str, needs_again: bool
) -> Window:
    """With `needs_again`, a model that lacks that baseline meets its best variant on `test`."""
    held_out, recommenders = build_held_out(model, test), {MODEL: ModelRecommender(model)}
    for name, ranker in model.pipeline.baselines.items():
        recommenders[name] = _create_baseline(model, ranker)
    variants = build_baselines(model.timeline, True, model.settings.without).get("again")
    if needs_again and variants and "again" not in recommenders:
        recommenders["again"] = max(
            (_create_baseline(model, ranker, "nothing") for ranker in variants),
            key=lambda recommender: evaluate_mean(recommender, held_out, metric),
        )
    diversity_metrics = [Metric(kind, metric.k) for kind in DIVERSITY_METRICS]
    item_segments = {"new items": build_held_out(model, test, False)}
    item_segments["repeated items"] = build_held_out(model, test, True)
    window, is_known = Window(window_name, {}, {}, model.settings.rule), held_out.users != UNKNOWN
    for name, recommender in recommenders.items():
        values = evaluate_users(recommender, held_out, [metric, *diversity_metrics])
        window.diversity[name] = {str(key): float(values[key].mean()) for key in diversity_metrics}
        scores = window.scores[name] = {ALL_USERS: values[metric]}
        scores["known people"] = values[metric][is_known]
        scores["new people"] = values[metric][~is_known]
        for segment, subset in item_segments.items():
            subset_values = evaluate_users(recommender, subset, [metric]) if len(subset) else {}
            scores[segment] = subset_values.get(metric, np.empty(0))
    requests = {
        request_type: {MODEL: values.model, **values.baselines}
        for request_type, values in evaluate_requests(model, test).items()
    }
    return window._replace(requests=requests)
