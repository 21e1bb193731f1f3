"""Changes to a trained model's item table."""

import numpy as np
import pytest
from helpers import BRIEF_TRAINING

import recns

NEW_ITEM = {"item_id": "new", "title": "Eco coffee filter", "aisle": "coffee", "style": "eco"}


def test_added_item_is_recommended_ranked_and_similar(timed_model):
    model, history = timed_model.with_items([NEW_ITEM]), ["eco-coffee-press", "eco-coffee-mug"]
    assert "new" not in timed_model.item_ids
    related_rank, unrelated_rank = (
        model.recommend(history=items, k=400)["item_id"].tolist().index("new")
        for items in (history, ["pro-yoga-mat", "pro-yoga-block"])
    )
    assert related_rank < min(100, unrelated_rank / 2)
    assert model.rank(items=["pro-yoga-mat", "new"], history=history)["item_id"][0] == "new"
    assert model.similar_items("new", k=5)["item_id"].str.startswith("eco-coffee").all()
    assert "new" in set(model.similar_items("eco-coffee-press", k=40)["item_id"])


def test_availability_update_keeps_titles_and_scores(timed_model, cli, tmp_path):
    timed_model.save(tmp_path / "m")
    first, second = timed_model.recommend("shopper-1", variety=0)[:2].itertuples()
    (tmp_path / "stock.csv").write_text(f"item_id,available\n{first.item_id},false\n")
    cli("update", tmp_path / "m", "--items", tmp_path / "stock.csv")
    model = recns.load(tmp_path / "m")
    top = next(model.recommend("shopper-1", variety=0).itertuples())
    assert (top.item_id, top.title, top.score) == (second.item_id, second.title, second.score)
    assert first.item_id not in set(model.similar_items(second.item_id, k=999)["item_id"])


def test_table_with_other_ids_is_rejected(shop, timed_model):
    renamed = recns.simulate_products().assign(item_id=lambda table: "sku-" + table["item_id"])
    with pytest.raises(recns.RecnsError, match="None of the item table's ids"):
        recns.fit(shop[0], items=renamed, **BRIEF_TRAINING)
    with pytest.raises(recns.RecnsError, match="renamed"):
        timed_model.with_items(renamed)


def test_changing_a_cold_item_does_not_modify_the_earlier_model(timed_model):
    model = timed_model.with_items([NEW_ITEM])
    expected = model.state.pipeline.embeddings.items.copy()
    changed = model.with_items([NEW_ITEM | {"title": "Pro garden hose", "aisle": "garden"}])
    assert (changed.state.pipeline.embeddings.items[-1] != expected[-1]).any()
    np.testing.assert_array_equal(model.state.pipeline.embeddings.items, expected)
