"""A large catalogue.

million.py grow MODEL OUT: concatenate copies of a model's log, up to a million items and users.
    Each copy's embeddings get another rotation. It is for times and memory, and not for quality.
million.py search MODEL [TEST]: what approximate search loses, on that or any other model.
"""

import sys
from dataclasses import replace

import numpy as np
from common import print_row

import recns
from recns.data.ids import Vocabulary
from recns.data.item_table import ItemTable
from recns.kernels.top_k import TopKFilter, sort_heaps
from recns.model import serialization
from recns.retrieval import approximate
from recns.retrieval.query import Query
from recns.retrieval.registry import fit_retrievers
from recns.retrieval.training_data import TrainingContext, TrainingData

TARGET_SIZE, QUERY_COUNT, DEPTH = 1_000_000, 300, 50


def replicate_model(path, output):
    model = serialization.load_model(path)
    original, copy_count = (
        model.histories.events,
        -(-TARGET_SIZE // min(len(model.items), len(model.histories))),
    )
    events = original.select(np.tile(np.arange(len(original)), copy_count))
    changes: dict = {}
    for side in ("user", "item"):
        ids = getattr(original, f"{side}_ids")
        changes[f"{side}_ids"] = Vocabulary.from_strings(
            f"{text}.{n}x" for n in range(copy_count) for text in ids.strings
        )
        offsets = (len(ids) * np.arange(copy_count, dtype=np.int32)).repeat(len(original))
        changes[f"{side}s"] = getattr(events, f"{side}s") + offsets
    events, rows = replace(events, **changes), np.tile(np.arange(len(model.items)), copy_count)
    columns = {name: column.take(rows) for name, column in model.items.columns.items()}
    items = ItemTable(events.item_ids, columns, model.items.has_metadata[rows])

    def rotate_copies(table):
        shape = copy_count, table.shape[1], table.shape[1]
        rotations = np.linalg.qr(np.random.default_rng(0).standard_normal(shape, np.float32))[0]
        return (table @ rotations).reshape(-1, table.shape[1])

    def replicate_retriever(retriever):
        tables = {name: rotate_copies(table) for name, table in retriever.to_arrays().items()}
        return retriever.from_arrays(tables, retriever.parameters)

    learned = {
        name: replicate_retriever(retriever)
        for name, retriever in model.pipeline.retrievers.items()
        if retriever.is_learned
    }
    training_data = TrainingData.from_events(events, model.timeline, items)
    retrievers = fit_retrievers(training_data, TrainingContext(model.settings, retrievers=learned))
    replicated = replace(model, events=events, items=items).with_retrievers(retrievers)
    serialization.save_model(replicated, output)
    print(events)


def measure_search(path, test=None):
    state = serialization.load_model(path, trainable=False)
    users = np.flatnonzero(state.histories.positives.items.lengths)
    users = np.random.default_rng(0).choice(users, QUERY_COUNT, replace=False).astype(np.int32)
    histories = state.histories.take(users)
    top_k = TopKFilter(state.is_recommendable, histories.positives.items, DEPTH)

    def compute_results(pipeline):
        model, embeddings = recns.Model(replace(state, pipeline=pipeline)), pipeline.embeddings
        nearest = sort_heaps(embeddings.index.search(embeddings.encode(Query(histories)), top_k))[0]
        lists = (
            model.recommend(model.user_ids[users])["item_id"].to_numpy().reshape(QUERY_COUNT, -1)
        )
        return nearest, lists, model.evaluate(test, "ndcg@20")["ndcg@20"] if test else ""

    def compute_overlap(expected, actual):
        return float(
            np.mean([np.isin(*pair).mean() for pair in zip(expected, actual, strict=True)])
        )

    exact = compute_results(state.pipeline)
    print_row("items compared", f"recall of the nearest {DEPTH}", "of the final 10", "NDCG@20")
    print_row(len(state.items), 1, 1, exact[2])
    pipeline = state.pipeline.with_index_factory(approximate.ApproximateIndex)
    default_count, default_ratio = approximate.PROBED_ITEMS, approximate.PROBED_PER_RESULT
    for divisor in (1, 8) if test else (1,):
        approximate.PROBED_ITEMS = probed_count = default_count // divisor
        approximate.PROBED_PER_RESULT = default_ratio // divisor
        nearest, lists, ndcg = compute_results(pipeline)
        print_row(
            probed_count, compute_overlap(exact[0], nearest), compute_overlap(exact[1], lists), ndcg
        )


{"grow": replicate_model, "search": measure_search}[sys.argv[1]](*sys.argv[2:])
