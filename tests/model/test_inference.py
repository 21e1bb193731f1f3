"""`recommend`, `rank`, `similar_items` and `explain` on raw ids."""

import numpy as np
import pandas as pd
import pytest
from helpers import log_of

import recns
from recns.model import inference


@pytest.fixture(scope="module")
def two_community_model():
    """Users abc0 to abc5 have positives on a, b and c, and xyz0 to xyz5 on x, y and z."""
    pairs = [
        (f"{items}{user}", item)
        for items in ("abc", "xyz")
        for user in range(6)
        for item in items
        if item != items[user % 3] or user == 5
    ]
    return recns.fit(log_of(*pairs))


@pytest.mark.parametrize("user", ["shopper-1", "shopper-77", "unknown user"])
def test_recommend_and_explain_give_the_same_score_for_any_k(timed_model, user):
    full_list = timed_model.recommend(user, k=10**9, exclude="nothing", variety=0)
    assert full_list["rank"].tolist() == list(range(1, len(timed_model.item_ids) + 1))
    assert (np.diff(full_list["score"][:380].to_numpy().reshape(-1, 10)) <= 0).all()
    for k in (1, 7, 10, 20, 35, 120):
        prefix = timed_model.recommend(user, k=k, exclude="nothing", variety=0)
        pd.testing.assert_frame_equal(prefix, full_list[:k])
    scores = full_list.set_index("item_id")["score"]
    short_list = timed_model.recommend(user)
    assert short_list["score"].tolist() == scores[short_list["item_id"]].tolist()
    for item in full_list["item_id"][[0, 3, 200]]:
        for k in (2, 5, 1000):
            explanations = timed_model.explain(user, item, k=k)
            assert len(explanations) <= k
            assert set(explanations["score"]) == {scores[item]}
            assert explanations["contribution"].sum() == pytest.approx(scores[item], abs=1e-3)


def test_rank_uses_the_scores_of_recommend_without_impressions(two_community_model):
    model = two_community_model
    expected = model.recommend("abc0", k=99, exclude="nothing", variety=0)
    pd.testing.assert_frame_equal(model.rank("abc0", model.item_ids[::-1]), expected)


def test_list_does_not_depend_on_the_batch(model, monkeypatch):
    monkeypatch.setattr(inference, "BATCH_ROWS", 6000)
    lists = model.recommend([*model.user_ids] * 3)
    for index in (0, 17, 1199):
        expected = model.recommend(model.user_ids[index % 400])
        pd.testing.assert_frame_equal(lists[index * 10 :][:10].reset_index(drop=True), expected)


def test_history_gets_its_communitys_items_and_does_not_modify_the_model(two_community_model):
    model = two_community_model
    expected = model.recommend(model.user_ids)
    first_row = model.recommend(history=["a", "b", "unknown"]).iloc[0]
    assert (first_row["item_id"], first_row["source"]) == ("c", "history")
    pd.testing.assert_frame_equal(model.recommend(model.user_ids), expected)
    assert expected.query("user_id == 'abc0'")["item_id"].tolist()[0] == "a"


def test_cold_start_user_gets_popular_items(model, shop):
    expected = model.recommend("unknown user")
    for actual in (expected, model.recommend(history=[]), model.recommend(history=["unknown"])):
        assert set(actual["source"]) == {"popularity"}
        assert actual["item_id"].tolist() == expected["item_id"].tolist()
    positives = shop[0].to_frame().query("clicked == 1")
    user_counts = positives.groupby("item_id")["user_id"].nunique()
    scores = model.vectors_only().recommend("unknown user")["score"]
    assert scores.tolist() == user_counts.nlargest(10).tolist()
    item_ids = model.recommend("unknown user", variety=0)["item_id"]
    assert user_counts[item_ids].tolist() == user_counts.nlargest(10).tolist()


def test_empty_list_does_not_affect_other_users(two_community_model):
    lists = two_community_model.recommend(["abc5", "xyz5"], k=10, allow=["a", "b"])
    assert lists["user_id"].tolist() == ["xyz5"] * 2


def test_history_is_appended_to_the_users_events(model, shop):
    positives = shop[0].to_frame().query("user_id == 'shopper-2' and clicked == 1")["item_id"]
    history = [item for item in model.item_ids if "garden" in item][:30]
    actual = model.recommend("shopper-2", k=1000, history=history, exclude="clicked")
    assert set(actual["item_id"]) == set(model.item_ids) - {*positives, *history}
    assert actual["item_id"][:10].str.contains("garden").any()
    assert not model.recommend("shopper-2")["item_id"].str.contains("garden").any()
    assert set(actual["source"]) == {"history"}


def test_vectors_only_score_is_explained_by_the_history_alone(model):
    history, item = list(model.item_ids[[3, 50, 51, 200]]), model.item_ids[52]
    explanations = model.vectors_only().explain(item=item, history=history, k=9)
    assert set(explanations["item_id"]) == set(history)
    assert explanations["contribution"].is_monotonic_decreasing
    score = model.vectors_only().rank(items=item, history=history)["score"][0]
    assert explanations["contribution"].sum() == pytest.approx(score, abs=1e-4)


def test_vectors_only_history_is_weighted_by_recency(model):
    model, history = model.vectors_only(), ["pro-yoga-mat", "eco-coffee-press", "pro-garden-hose"]
    embeddings, get_indices = model.state.pipeline.embeddings, model.state.items.ids.get_indices
    weights = 1 / np.array([6, 5, 4])
    user_embedding = 3**0.5 * weights / weights.sum() @ embeddings.fold_in[get_indices(history)]
    actual = model.recommend(history=history)
    expected = embeddings.items[get_indices(actual["item_id"])] @ user_embedding
    np.testing.assert_allclose(actual["score"], expected, atol=1e-4)


def test_explanations_name_only_the_users_items(two_community_model):
    explanations = two_community_model.explain("abc0", "a", k=99)
    assert set(explanations["item_id"].dropna()) == {"b", "c"}
    assert all(row.item_id in row.reason.split() for row in explanations.dropna().itertuples())
    assert two_community_model.explain("unknown user", "a")["item_id"].isna().all()


def test_rank_puts_unknown_items_last(two_community_model):
    actual = two_community_model.rank("abc0", ["new", "x", "a", "newer", "a"])
    assert actual["item_id"].tolist() == ["a", "x", "new", "newer"]
    assert actual["source"].tolist() == ["model", "model", "unknown", "unknown"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend("abc0", k=0), "k must be"),
        (lambda model: model.recommend(), "Say who"),
        (lambda model: model.recommend(["abc0", "abc1"], history=["a"]), "one user at a time"),
        (lambda model: model.recommend("abc0", exclude="all"), "exclude must be"),
        (lambda model: model.recommend("abc0", variety=2), "from 0 to 1"),
        (lambda model: model.similar_items("nothing"), "no clicks on 'nothing'"),
        (lambda model: model.explain("abc0", "nothing"), "no clicks on 'nothing'"),
        (lambda model: model.with_titles({"other": "Other"}), "No id in the table"),
    ],
)
def test_invalid_arguments_are_rejected(two_community_model, call, message):
    with pytest.raises(recns.RecnsError, match=message):
        call(two_community_model)


def test_result_over_the_row_limit_is_rejected(two_community_model, monkeypatch):
    monkeypatch.setattr(inference, "MAX_RESULT_ROWS", 10)
    with pytest.raises(recns.RecnsError, match="more than 10 rows"):
        two_community_model.recommend(two_community_model.user_ids)


@pytest.mark.parametrize("variety", [None, 0.5])
def test_a_longer_list_starts_with_the_shorter_one(timed_model, variety):
    lists = [
        timed_model.recommend(timed_model.user_ids[:100], k=k, variety=variety)
        for k in (3, 10, 20, 45, 130)
    ]
    for shorter in lists[:-1]:
        prefix = lists[-1][lists[-1]["rank"] <= shorter["rank"].max()]
        pd.testing.assert_frame_equal(prefix.reset_index(drop=True), shorter)


def test_rank_puts_an_unavailable_item_last(timed_model):
    item_ids = timed_model.recommend("shopper-1", k=3)["item_id"].tolist()
    model = timed_model.with_items([{"item_id": item_ids[0], "available": False}])
    last = model.rank("shopper-1", item_ids).iloc[-1]
    assert (last["item_id"], last["source"]) == (item_ids[0], "unavailable")
    assert np.isnan(last["score"])


def test_a_history_alone_scores_as_that_of_an_unknown_user(timed_model, model):
    for each in (timed_model, timed_model.vectors_only(), model):
        history = each.item_ids[[5, 40, 5, 9]].tolist()
        alone, appended = (each.recommend(user, history=history) for user in (None, "unknown user"))
        pd.testing.assert_frame_equal(*(f.drop(columns="user_id") for f in (alone, appended)))
