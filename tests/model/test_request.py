"""The filters of a request."""

import pytest

import recns


def test_exclude_allow_and_deny_combine(model, shop):
    events = shop[0].to_frame().query("user_id == 'shopper-1'")
    positives, exposed = set(events.query("clicked == 1")["item_id"]), set(events["item_id"])

    def recommend_all(**filters):
        return set(model.recommend("shopper-1", k=1000, **filters)["item_id"])

    assert recommend_all(exclude="clicked") == set(model.item_ids) - positives
    assert recommend_all(exclude="shown") == set(model.item_ids) - exposed
    allow, deny = {*model.item_ids[:99], "unknown"}, {*model.item_ids[::2], "unknown"}
    assert recommend_all(allow=allow, deny=deny, exclude="clicked") == allow - deny - positives
    assert recommend_all(allow=[]) == set()
    assert recommend_all(deny=[]) == recommend_all()


@pytest.mark.parametrize(
    "arguments", [{"users": "shopper-1"}, {"users": "unknown user"}, {"history": ["pro-yoga-mat"]}]
)
def test_selective_filter_gives_a_full_list(timed_model, arguments):
    garden_items = recns.simulate_products().query("aisle == 'garden'")
    max_price = garden_items["price"].nsmallest(4).max()
    where = {"aisle": "garden", "price": {"le": max_price}}
    item_ids = timed_model.recommend(**arguments, k=4, where=where)["item_id"]
    assert len(item_ids) == 4
    assert set(item_ids) <= set(garden_items[garden_items["price"] <= max_price]["item_id"])


def test_commands_filter_as_python_does(timed_model, cli, tmp_path):
    timed_model.save(path := tmp_path / "m")
    flags = "--where", "aisle=yoga", "--where", "price<20", "--json"
    where = {"aisle": "yoga", "price": {"lt": 20}}
    lists = cli("recommend", path, "--user", "shopper-2", "--variety", 0.5, *flags).json
    assert lists == timed_model.recommend("shopper-2", where=where, variety=0.5).to_dict("records")
    similar = cli("similar", path, "--item", "eco-coffee-mug", *flags).json
    assert similar == timed_model.similar_items("eco-coffee-mug", where=where).to_dict("records")
    result = cli("recommend", path, "--user", "a", "--where", "colour=red", status=2)
    assert "'colour'" in result.err
