"""Opens model format 1, which stored pairs in place of events, and a formula as its ranker."""

from dataclasses import replace
from typing import Any

import numpy as np

from recns.config.settings import Settings
from recns.config.summary import Summary
from recns.data.events import IMPRESSION_ONLY, POSITIVE, Events
from recns.data.histories import sort_by_user
from recns.data.ids import Vocabulary
from recns.data.item_table import ItemTable
from recns.data.timeline import Timeline
from recns.io.archive import Arrays
from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.ragged import RaggedArray
from recns.model.state import ModelState
from recns.ranking.baselines import build_cold_start_ranker
from recns.ranking.pipeline import Pipeline
from recns.ranking.ranker import Ranker, RankerHeads
from recns.retrieval.embedding import EmbeddingRetriever
from recns.retrieval.legacy import LegacyRetriever
from recns.retrieval.popularity import PopularityRetriever
from recns.retrieval.training_data import TrainingContext, TrainingData


def migrate_format_1(document: dict[str, Any], arrays: Arrays) -> ModelState:
    blend = document["settings"].pop("blend")
    settings = Settings.model_validate(document["settings"])
    events = _build_events(document, arrays)
    items = ItemTable.empty().reindex(events.item_ids)
    if document["titles"]:  # titles of other items stay in the table, and out of the lists
        items = items.upsert(ItemTable.from_titles(document["titles"]))
        items = ItemTable(items.ids, items.columns, np.zeros(len(items), bool))
    events = sort_by_user(replace(events, item_ids=items.ids))
    timeline = Timeline.from_events(events.select_compact(events.clicked))

    data = TrainingData.from_events(events, timeline, items)
    trained = arrays | {"users": arrays["user_vectors"], "items": arrays["item_vectors"]}
    retrievers = {
        "vectors": EmbeddingRetriever.from_trained_arrays(trained, data, settings),
        "trending": PopularityRetriever.fit(data, TrainingContext(settings)),
    }
    pipeline = Pipeline(retrievers, RankerHeads.from_ranker(build_cold_start_ranker(timeline)))
    summary = Summary.model_validate(document["summary"])
    state = ModelState(events, timeline, items, pipeline, False, settings, summary)
    if not settings.second_stage:
        return state.vectors_only()

    sides = {"positives": blend["clicked"], "impressions": blend["skipped"]}
    exponents = np.array([[s["constant"], s["size"], s["age"]] for s in sides.values()], "f")
    neighbors = _read_lists(arrays, "links", len(items))
    graph = WeightedAdjacency(neighbors, arrays["links/strengths"][:, None])
    retrievers["legacy"] = LegacyRetriever(trained["items"], arrays["bias"], graph, exponents)
    weights = {"vectors.dot": blend["vectors"], "legacy.contrast": blend["contrast"]}
    weights |= {f"legacy.{name}": side["weight"] for name, side in sides.items()}
    ranker = Ranker.from_linear(weights | {"legacy.bias": 1})
    heads = pipeline.heads._replace(default=ranker, impression=ranker)
    return replace(state, pipeline=Pipeline(retrievers, heads))


def _build_events(document: dict[str, Any], arrays: Arrays) -> Events:
    """Return a row for each pair. An impression gets its user's earliest timestamp."""
    user_ids, item_ids = (
        Vocabulary.from_strings(map(str, document[name]["ids"]), bool(document[name]["integers"]))
        for name in ("users", "items")
    )
    clicks, shown = (_read_lists(arrays, name, len(item_ids)) for name in ("clicks", "exposures"))
    if {len(clicks.offsets), len(shown.offsets)} != {len(user_ids) + 1}:
        raise ValueError("users")
    if (timestamps := arrays.get("clicks/times")) is not None:
        earliest = np.full(len(user_ids), timestamps.max())
        np.minimum.at(earliest, clicks.row_indices, timestamps)
        timestamps = np.concatenate([timestamps, earliest[shown.row_indices]])
    users = np.concatenate([clicks.row_indices, shown.row_indices])
    items = np.concatenate([clicks.values, shown.values])
    counts = (len(clicks.values), len(shown.values))
    outcomes = np.array([POSITIVE, IMPRESSION_ONLY], np.int8).repeat(counts)
    return Events(user_ids, item_ids, users, items, outcomes, timestamps)


def _read_lists(arrays: Arrays, name: str, bound: int) -> RaggedArray:
    lists = RaggedArray(arrays[f"{name}/starts"], arrays[f"{name}/targets"])
    if not lists.is_valid(bound):
        raise ValueError(name)
    return lists
