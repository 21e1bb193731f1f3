import pytest

from recns import RecnsError
from recns.data.filters import evaluate_filter
from recns.data.item_table import ItemTable
from recns.limits import MAX_FILTER_VALUES

ITEMS = ItemTable.from_columns([1, 2], {"genres": [["Horror"], ["Drama", "Crime"]]})


@pytest.mark.parametrize("operator", ["eq", "ne", "in", "not_in", "all"])
def test_unknown_label_is_logged(caplog, operator):
    evaluate_filter(ITEMS, {"genres": {operator: "Horror"}})
    assert not caplog.messages
    evaluate_filter(ITEMS, {"genres": {operator: ["Horor", "Dram"]}})
    (message,) = set(caplog.messages)  # after a server test, pytest captures it twice
    assert "'Horor', 'Dram' in 'genres'" in message


def test_value_count_is_limited():
    values = ["Drama"] * MAX_FILTER_VALUES
    assert evaluate_filter(ITEMS, {"genres": {"all": values}}).tolist() == [False, True]
    for condition in ({"all": values * 2}, {"in": values, "ne": "Crime"}, "|".join(values * 2)):
        with pytest.raises(RecnsError, match="the limit is 1,000"):
            evaluate_filter(ITEMS, {"genres": condition})
