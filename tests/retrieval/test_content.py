"""Content features against their formulas, and recommendation of cold items."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from retriever_helpers import (
    assert_features_close,
    compute_user_features,
    create_training_data,
    retrieve_candidate_sets,
)

import recns
from recns.data.item_table import ItemTable
from recns.retrieval import content
from recns.retrieval.content import ContentRetriever

PRODUCTS = recns.simulate_products()
FIT_OPTIONS = {"search": [], "l2": 0.01, "epochs": 4}
ROWS = [("u", "a", 1, 0), ("u", "b", 1, 1), ("v", "d", 1, 1)]


def create_data_with_column(name, values):
    records = [{"item_id": item, name: value} for item, value in zip("abcde", values, strict=True)]
    return create_training_data(ROWS, ItemTable.from_records(records))


def test_term_features_are_tf_idf_cosines():
    titles = {"a": "red kettle", "b": "red red mug", "c": "blue kettle lid", "d": "tent"}
    data = create_training_data([("u", "a", 1, 0), ("v", "d", 1, 1)], ItemTable.from_titles(titles))
    shared_idf, unique_idf = np.log(5 / 2), np.log(5)
    norms = np.sqrt(shared_idf**2 + np.array([1, 2, np.inf]) * unique_idf**2)
    features = compute_user_features(ContentRetriever.fit(data), data, "u", "bcd")
    expected = shared_idf / np.sqrt(2) / norms
    np.testing.assert_allclose(features["terms_all[title]"] ** 2, expected, rtol=1e-5)


def test_term_features_weight_the_history_by_recency():
    data = create_data_with_column("title", ["red", "blue", "red", "blue", "green"])
    expected = {"all": [0.5, 0.5, 0], "last": [0, 1, 0], "recent": [0.7 / 1.7, 1 / 1.7, 0]}
    assert_features_close(
        compute_user_features(ContentRetriever.fit(data), data, "u", "cde"),
        {f"terms_{name}[title]": np.sqrt(values) for name, values in expected.items()},
    )


def test_numeric_features_are_quantiles_and_their_distance_from_the_users_mean():
    data = create_data_with_column("price", [1.5, 20.5, 20.5, 900.5, None])
    quantiles = np.array([-0.75, 0, 0, 0.75, 0])
    assert_features_close(
        compute_user_features(ContentRetriever.fit(data), data, "u", "abcde"),
        {"quantile[price]": quantiles, "quantile_gap[price]": abs(quantiles + 0.375)},
    )


def test_vector_features_are_cosines():
    vectors = np.random.default_rng(0).normal(size=(5, 8))
    data = create_data_with_column("vector", vectors.tolist())
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    profiles = {"all": units[0] + units[1], "last": units[1], "recent": 0.7 * units[0] + units[1]}
    assert_features_close(
        compute_user_features(ContentRetriever.fit(data), data, "u", "abcde"),
        {f"vector_{name}": units @ row / np.linalg.norm(row) for name, row in profiles.items()},
    )


@pytest.mark.parametrize("max_exhaustive_items", [0, 2000])
def test_candidates_share_a_term_with_the_history(monkeypatch, max_exhaustive_items):
    monkeypatch.setattr(content, "MAX_EXHAUSTIVE_ITEMS", max_exhaustive_items)
    data = create_data_with_column("title", ["red mug", "red cup", "tall mug", "tent", "big tent"])
    actual = retrieve_candidate_sets(ContentRetriever.fit(data), data.histories, "clicked")
    assert actual == [set(data.events.item_ids.get_indices([item])) for item in "ce"]


@pytest.mark.parametrize("name", ["terms", "postings"])
def test_out_of_range_index_is_invalid(name):
    retriever = ContentRetriever.fit(create_data_with_column("title", ["red", "red", *"xyz"]))
    graph = getattr(retriever, name)
    neighbors = graph.neighbors._replace(values=graph.neighbors.values + 5)
    assert retriever.is_valid(2, 5)
    assert not replace(retriever, **{name: graph._replace(neighbors=neighbors)}).is_valid(2, 5)


@pytest.mark.parametrize("table_kind", ["attributes", "vectors", "added later"])
def test_cold_items_are_recommended_by_their_content(shop, table_kind):
    cold_items, events, table = set(PRODUCTS["item_id"][::7]), shop[0].to_frame(), PRODUCTS
    is_cold = events["item_id"].isin(cold_items)
    if table_kind == "vectors":
        vectors = pd.get_dummies(PRODUCTS[["aisle", "style"]]).to_numpy(float).tolist()
        table = PRODUCTS[["item_id"]].assign(vector=vectors)
    if table_kind == "added later":
        model = recns.fit(events[~is_cold], valid=None, **FIT_OPTIONS).with_items(table)
    else:
        model = recns.fit(events[~is_cold], items=table, valid=None, **FIT_OPTIONS)
    relevant = events[is_cold].query("clicked == 1")[["user_id", "item_id"]].drop_duplicates()
    lists = model.recommend(relevant["user_id"].unique(), k=5, allow=cold_items)
    assert len(lists.merge(relevant)) / len(relevant) > 4 * 5 / len(cold_items)


@pytest.mark.slow
def test_random_attributes_do_not_change_accuracy_significantly(timed_split):
    rng, item_count = np.random.default_rng(0), len(PRODUCTS)
    titles = [" ".join(f"w{word}" for word in rng.integers(80, size=4)) for _ in range(item_count)]
    table = PRODUCTS[["item_id"]].assign(
        title=titles, tag=rng.choice([*"abcdef"], item_count), weight=rng.random(item_count)
    )
    models = (recns.fit(timed_split[0], items=items, **FIT_OPTIONS) for items in (None, table))
    plain, noisy = (model.evaluate_users(timed_split[1], "ndcg@10")["ndcg@10"] for model in models)
    assert abs((noisy - plain).mean()) < 3 * (noisy - plain).sem()
