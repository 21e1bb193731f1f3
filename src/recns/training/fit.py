"""From a log to a model. Read `fit_model` from top to bottom."""

from dataclasses import replace

from recns.config.settings import Settings
from recns.config.summary import Summary, Validation
from recns.data.events import Events
from recns.data.histories import UserHistories, sort_by_user
from recns.data.interactions import InteractionMatrix
from recns.data.item_table import ItemTable
from recns.data.ranker_splits import create_ranker_splits
from recns.data.timeline import Timeline
from recns.data.visitors import resolve_visitors
from recns.errors import RecnsError, format_values
from recns.evaluation.baselines import fit_popularity
from recns.model.state import ModelState
from recns.nn.embeddings import build_training_interactions
from recns.nn.training.loop import Runtime
from recns.ranking.baselines import DOT_PRODUCT_RANKER
from recns.ranking.pipeline import Pipeline
from recns.ranking.ranker import RankerHeads
from recns.retrieval.embedding import DotProductRetriever
from recns.retrieval.registry import Retrievers, get_enabled_names
from recns.retrieval.repeats import has_frequent_repeats
from recns.retrieval.training_data import TrainingData
from recns.training.hyperparameter_search import Searcher, search_hyperparameters
from recns.training.ranker_trainer import RankerTrainer
from recns.training.request_trainer import RequestTrainer
from recns.training.retriever_trainer import CUTOFF_EPOCHS, FINAL_EPOCHS, RetrieverTrainer
from recns.training.validation import ValidationData

MAX_USERS = 24_000
"""Users who give the ranker examples, over all the cutoffs."""


def fit_model(
    events: Events,
    table: ItemTable,
    valid: ValidationData,
    settings: Settings,
    runtime: Runtime,
    searcher: Searcher | None = None,
) -> ModelState:
    get_enabled_names(settings)  # rejects a bad `without` before any training
    log = sort_by_user(events.with_sequence_positions())
    events = resolve_visitors(log)
    interactions = build_training_interactions(events, settings, runtime.process_group.size)
    summary = Summary(history=[], saturated_users=interactions.saturated_user_count)
    del interactions
    if not settings.second_stage:
        return _fit_embeddings_only(log, table, valid, settings, runtime, searcher, summary)

    # 1. Split the log at earlier cutoffs, leaving out any with nothing to learn from.
    timeline = Timeline.from_events(events, settings.horizon)
    splits = create_ranker_splits(events, timeline, settings.seed)
    while splits and not _has_negatives(events.select(splits[0].history_mask)):
        del splits[0]

    # 2. Choose the embeddings' settings, on events that neither fit nor test the ranker.
    trials, has_valid_file = [], isinstance(valid, Events)
    if searcher or settings.search or settings.patience or has_valid_file:
        early = events.select(splits[0].history_mask) if splits and not has_valid_file else events
        arguments = valid, settings, runtime, searcher, timeline.kind == "clock"
        settings, search = search_hyperparameters(early, *arguments)
        trials = search.trials if search else []
        del early, search

    # 3. At each cutoff, fit the retrievers and label their candidates with what came next.
    events, items = join_item_table(events, table)
    allows_repeats = has_frequent_repeats(UserHistories.from_events(events, timeline))
    trainer = RetrieverTrainer(settings, runtime)
    ranker_trainer = RankerTrainer(settings, timeline, allows_repeats)
    request_trainer = RequestTrainer(events, len(log.user_ids), len(splits), settings.seed)
    for number, split in enumerate(splits, start=1):
        data = TrainingData.from_events(events.select(split.history_mask), split.timeline, items)
        retrievers = trainer.fit(data, f"Cutoff {number}", CUTOFF_EPOCHS)
        pipeline = Pipeline(retrievers, disabled=settings.without)
        labels = events.select(split.train_mask), events.select(split.test_mask)
        ranker_trainer.add_cutoff(data, pipeline, *labels, MAX_USERS // max(2, len(splits)))
        request_trainer.add_cutoff(split, pipeline)
        del data, retrievers, pipeline

    # 4. Fit the ranker's heads, and compare them with the baselines on the last cutoff.
    test_name = splits[-1].name if splits and valid is not None else None
    heads, baselines, validation = ranker_trainer.fit(test_name, trials)
    request_heads, reports = request_trainer.fit(test_name)
    del ranker_trainer, request_trainer, splits
    if validation and validation.verdict[0] == "worse" and settings.metric != "auc":
        settings = settings.with_overrides({"rule": settings.rule or validation.verdict[1]})
    if settings.rule is not None:
        if (baseline := baselines.get(settings.rule)) is None:
            raise RecnsError(
                f"This log cannot feed the rule {settings.rule!r}. "
                f"Choose from {format_values(baselines)}."
            )
        impression = baseline if heads.impression is heads.default else heads.impression
        heads = RankerHeads(baseline, baseline, impression)

    # 5. Fit the retrievers on every event.
    data = TrainingData.from_events(events, timeline, items)
    retrievers = trainer.fit(data, "Training on every row", FINAL_EPOCHS, settings.last_epochs)
    pipeline = Pipeline(retrievers, heads, baselines, settings.without, request_heads)
    summary = trainer.update_summary(summary, validation, reports)
    log = replace(log, item_ids=items.ids)
    return ModelState(log, timeline, items, pipeline, allows_repeats, settings, summary)


def _fit_embeddings_only(
    log: Events,
    table: ItemTable,
    valid: ValidationData,
    settings: Settings,
    runtime: Runtime,
    searcher: Searcher | None,
    summary: Summary,
) -> ModelState:
    events = resolve_visitors(log)
    if log.is_ordered:  # positions are not times, so validation splits such a log at random
        events = replace(events, timestamps=None)
    settings, search = search_hyperparameters(events, valid, settings, runtime, searcher)
    log, items = join_item_table(log, table)
    events = resolve_visitors(log)
    data = TrainingData.from_events(events, timeline := Timeline.from_events(events), items)
    trainer, fitted, validation = RetrieverTrainer(settings, runtime), Retrievers(), None
    if search is not None:
        validator, run = search.validator, search.best_run
        validation = Validation(
            split=validator.split,
            users=len(validator.held_out),
            score=run.score,
            vectors_score=run.score,
            popularity_score=validator.score(fit_popularity(validator.feedback)),
            trials=search.trials,
            curve=run.history,
        )
        if not validator.is_internal_split:  # the best trial has learned every event already
            embeddings = DotProductRetriever.from_trained_arrays(run.arrays, data, settings)
            fitted["dot product"] = replace(embeddings, run=replace(run, arrays={}))
    retrievers = trainer.fit(data, "Training on every row", fitted=fitted)
    pipeline = Pipeline(retrievers, RankerHeads.from_ranker(DOT_PRODUCT_RANKER))
    summary = trainer.update_summary(summary, validation)
    return ModelState(log, timeline, items, pipeline, False, settings, summary)


def join_item_table(events: Events, table: ItemTable) -> tuple[Events, ItemTable]:
    """Give both the same item ids: those of the events, and then the table's others."""
    items = ItemTable.empty().reindex(events.item_ids).upsert(table)
    if table.has_metadata.any() and not items.has_metadata[: len(events.item_ids)].any():
        raise RecnsError("None of the item table's ids is in the log. Check its id column.")
    return replace(events, item_ids=items.ids), items


def _has_negatives(events: Events) -> bool:
    return bool(InteractionMatrix.from_events(events).has_negatives.any())
