"""Temporal splits: the model against baselines, retriever ablations and nightly updates.

Each data set's directory holds events.csv.gz in time order, and may hold items.csv.gz.
"""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from common import parse_arguments, print_row

import recns
from recns.ranking.baselines import build_baselines
from recns.ranking.ranker import RankerHeads

DAY, METRICS = 86400, "ndcg@10,recall@10"
WINDOWS = {
    "movietweetings": (7, 1),
    "retail": (7, 1),
    "kuairand-days": (2, 1),
    "deskdrop": (7, 8),
    "beauty": (None, 1),
}
"""The days of a window, or None for each user's last row, and how many windows are scored."""


def read_events(data_directory, name):
    return pd.read_csv(
        data_directory / name / "events.csv.gz", dtype={"user_id": str, "item_id": str}
    )


def split_rows(rows, days, offset=0):
    if days is None:
        reverse_position = rows.groupby("user_id").cumcount(ascending=False)
        return rows[reverse_position > offset], rows[reverse_position == offset]
    end = rows["timestamp"].max() - offset * days * DAY
    is_train = rows["timestamp"] <= end - days * DAY
    return rows[is_train], rows[~is_train & (rows["timestamp"] <= end)]


def time_call(function, *inputs, **options):
    start_time = time.perf_counter()
    return function(*inputs, progress=False, **options), time.perf_counter() - start_time


def compute_ndcg(model, test, **options):
    return model.evaluate(test, METRICS, **options)["ndcg@10"]


def score_baselines(model, test):
    """Each baseline's variant is selected on the test events, so its score is optimistic."""
    state, scores = model.state, {}
    for name, variants in build_baselines(state.timeline, state.allows_repeats).items():
        heads = map(RankerHeads.from_ranker, variants)
        states = (replace(state, pipeline=replace(state.pipeline, heads=head)) for head in heads)
        scores[name] = max(
            compute_ndcg(recns.Model(variant_state), test, variety=0) for variant_state in states
        )
    return scores


def benchmark_logs(data_directory):
    for name, (days, windows) in WINDOWS.items():
        results = []
        for offset in range(windows):
            train, test = map(
                recns.read, split_rows(read_events(data_directory, name), days, offset)
            )
            model, _ = time_call(recns.fit, train)
            results.append({"recns": compute_ndcg(model, test), **score_baselines(model, test)})
            if (table := data_directory / name / "items.csv.gz").exists():
                results[-1]["with items"] = compute_ndcg(
                    time_call(recns.fit, train, items=table)[0], test
                )
        print_row(
            name,
            *(f"{method} {score:.4f}" for method, score in pd.DataFrame(results).mean().items()),
        )


def benchmark_retrievers(data_directory):
    """One window earlier, with the settings that the whole model chose."""
    for name in ("beauty", "kuairand-days"):
        train, test = map(
            recns.read, split_rows(read_events(data_directory, name), WINDOWS[name][0], offset=1)
        )
        table = data_directory / name / "items.csv.gz"
        full_model, _ = time_call(recns.fit, train, items=table)
        groups = [
            ["vectors", "sequences"],
            ["neighbours"],
            ["transitions"],
            ["content"],
            ["repeats"],
        ]
        groups += [["shown neighbours", "shown transitions"]] * (name != "beauty")
        print_row(name, "everything", compute_ndcg(full_model, test))
        for group in groups:
            model, _ = time_call(
                recns.fit,
                train,
                items=table,
                valid=None,
                **dict(full_model.settings) | {"without": group},
            )
            print_row(name, f"without {' and '.join(group)}", compute_ndcg(model, test))


def benchmark_nightly(data_directory):
    """Each of the last 14 days is scored by a model of the night before."""
    rows = read_events(data_directory, "movietweetings")
    frozen, _ = time_call(recns.fit, split_rows(rows, 1, offset=14)[0])
    updated, results = frozen, []
    for offset in range(13, -1, -1):
        train, test = split_rows(rows, 1, offset)
        updated, update_seconds = time_call(updated.update, split_rows(rows, 1, offset + 1)[1])
        retrained, retrain_seconds = time_call(recns.fit, train)
        results.append(
            [
                *(compute_ndcg(model, test) for model in (frozen, updated, retrained)),
                update_seconds,
                retrain_seconds,
            ]
        )
    print_row("frozen", "updated", "retrained", "seconds an update", "seconds a retraining")
    print_row(*np.mean(results, axis=0))


def benchmark_new_items(data_directory):
    """A tenth of the items lose their events. Also: scores by the target's training count."""
    (train, test), table = (
        split_rows(read_events(data_directory, "beauty"), None),
        data_directory / "beauty" / "items.csv.gz",
    )
    cold_items = set(pd.read_csv(table, dtype=str)["item_id"].sample(frac=0.1, random_state=0))
    model, _ = time_call(recns.fit, train[~train["item_id"].isin(cold_items)], items=table)
    expected = test[test["item_id"].isin(cold_items)]
    hits = model.recommend(expected["user_id"], allow=cold_items).merge(
        expected, on=["user_id", "item_id"]
    )
    print_row(
        "new items' Recall@10 among themselves, over chance",
        len(hits) / len(expected) * len(cold_items) / 10,
    )

    # An item with under five training rows must have a held-out one. A filter removes that leak.
    model, counts = time_call(recns.fit, train, items=table)[0], train["item_id"].value_counts()
    frequent_items = set(counts.index[counts >= 5])
    for name, allowed in (
        ("all items", None),
        ("no credit for items with under five rows", frequent_items),
    ):
        hits = model.recommend(test["user_id"], allow=allowed).merge(
            test, on=["user_id", "item_id"]
        )
        print_row(name, (1 / np.log2(hits["rank"] + 1)).sum() / len(test), len(hits) / len(test))


def benchmark_variety(data_directory):
    """One window earlier."""
    names = "ndcg@10", "coverage@10", "concentration@10", "likeness@10"
    for name in ("movietweetings", "retail"):
        train, test = map(
            recns.read, split_rows(read_events(data_directory, name), WINDOWS[name][0], offset=1)
        )
        model, _ = time_call(recns.fit, train, items=data_directory / name / "items.csv.gz")
        for diversity in (0, None, 0.2, 1):
            print_row(
                name, diversity, *map(model.evaluate(test, names, variety=diversity).get, names)
            )


PARTS = {
    part.__name__.removeprefix("benchmark_"): part
    for part in (
        benchmark_logs,
        benchmark_retrievers,
        benchmark_nightly,
        benchmark_new_items,
        benchmark_variety,
    )
}

if __name__ == "__main__":
    data_directory, parts = parse_arguments(__doc__, PARTS)
    for part in parts:
        PARTS[part](data_directory)
