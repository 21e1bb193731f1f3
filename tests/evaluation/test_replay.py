import numpy as np
import pandas as pd
import pytest

import recns
from recns.evaluation.replay import evaluate_request_means


@pytest.fixture(scope="module")
def split():
    return recns.simulate_shop(250, days=42, sessions=True).split(0.12)


@pytest.fixture(scope="module")
def model(split):
    return recns.fit(split[0], search=[], epochs=1, steps=2, without=["sequences"])


def create_sessions(model, item_lists, **columns):
    """Return anonymous sessions after the model's now, with a minute between any two events."""
    rows = [(f"new-{index}", item) for index, items in enumerate(item_lists) for item in items]
    frame = pd.DataFrame(rows, columns=["session_id", "item_id"])
    timestamps = model.state.timeline.now + 60 * (1 + frame.index)
    return frame.assign(user_id=None, timestamp=timestamps, **columns)


def test_evaluate_reports_each_type_beside_its_baselines(model, split):
    scores = model.evaluate(split[1], "recall@5")
    for request_type, rule in (("next click", "transitions"), ("basket", "bought together")):
        key = f"{request_type} ndcg@10"
        assert scores[f"{request_type} requests"] > 100
        assert scores[key] > scores[f"{key}, {rule}"] > 1.5 * scores[f"{key}, trending"] > 0
        assert scores[f"{key}, again"] > 0


def test_only_later_events_supply_requests(model, split):
    assert evaluate_request_means(model.state, split[0]) == {}
    assert evaluate_request_means(model.vectors_only().state, split[1]) == {}
    untimed = recns.read(split[1].to_frame().drop(columns="timestamp"))
    assert evaluate_request_means(model.state, untimed) == {}


def test_new_items_are_learned_from_earlier_events_only_and_the_model_is_unchanged(model, tmp_path):
    model.save(tmp_path / "before")
    expected = model.recommend(history=["eco-coffee-press"])
    for session_count, expected_score in ((1, 0), (2, 1 / 2)):
        test = recns.read(create_sessions(model, [["new-a", "new-b"]] * session_count))
        for _ in range(2):
            scores = evaluate_request_means(model.state, test)
            assert scores["next click requests"] == session_count
            assert scores["next click ndcg@10, transitions"] == pytest.approx(expected_score)
    assert "basket requests" not in scores
    pd.testing.assert_frame_equal(model.recommend(history=["eco-coffee-press"]), expected)
    model.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_cancelled_purchases_are_not_scored(model):
    first, second, third = model.item_ids[:3]
    lists = [[first, second, second], [first, third]]
    frame = create_sessions(model, lists, quantity=[1, 1, -1, 1, 1])
    frame["order_id"] = frame["session_id"]
    scores, expected = model.evaluate(frame), model.evaluate(frame.drop([1, 2]))
    assert (scores["users"], scores["clicks"], scores["next click requests"]) == (2, 3, 1)
    assert scores == expected
    assert model.evaluate_users(frame)["user_id"].tolist() == ["session new-0", "session new-1"]
    with pytest.raises(recns.RecnsError, match="both a positive and an impression"):
        model.evaluate(frame.assign(item_id=np.where(frame["quantity"] < 0, third, first)), "auc")
