import pytest

import recns


@pytest.fixture(scope="module")
def frame():
    return recns.simulate_shop(300, days=60, sessions=True).to_frame()


def split_ids(item_ids):
    return item_ids.str.split("-", expand=True).set_axis(["style", "aisle", "product"], axis=1)


def test_sessions_start_with_the_same_slates(frame):
    plain = recns.simulate_shop(300, days=60).to_frame()
    assert list(plain) == ["user_id", "item_id", "clicked", "timestamp"]
    slates = frame.groupby("session_id").head(6)[["item_id", "clicked"]]
    assert slates[:1000].values.tolist() == plain[list(slates)][:1000].values.tolist()


def test_some_sessions_are_anonymous(frame):
    sessions = frame.groupby("session_id")["user_id"]
    assert sessions.nunique(dropna=False).max() == 1
    assert 0.02 < sessions.first().isna().mean() < 0.2


def test_views_follow_related_items(frame):
    is_extra = frame.groupby("session_id").cumcount() >= 6
    views = frame[(frame["clicked"] == 1) & frame["order_id"].isna()]
    pairs = views.assign(previous=views["item_id"].shift())[is_extra[views.index]]
    successors = pairs.groupby("previous")["item_id"].agg(["nunique", "size"])
    assert successors["size"].max() > 20
    assert successors["nunique"].max() == 3


def test_orders_hold_accessories(frame):
    products = split_ids(frame["item_id"])["product"].groupby(frame["order_id"]).agg(set)
    with_tent = [order for order in products if "tent" in order]
    assert sum("stove" in order for order in with_tent) > len(with_tent) / 2


def test_sessions_need_days():
    with pytest.raises(recns.RecnsError, match="Pass days"):
        recns.simulate_shop(10, sessions=True)
