import pandas as pd
import pytest
from helpers import BRIEF_TRAINING, DAY, START_TIMESTAMP

import recns
from recns.data.returns import apply_returns


def read_orders(*rows):
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "quantity", "timestamp"])
    return recns.read(frame.assign(timestamp=START_TIMESTAMP + DAY * frame["timestamp"]))


@pytest.mark.parametrize(
    ("returned", "day", "expected"),
    [(1, 5, [2, 2]), (3, 5, [2]), (4, 5, [1]), (9, 5, []), (2, 2, [3]), (2, 0, [2, 3])],
)
def test_a_return_cancels_the_latest_earlier_purchases(returned, day, expected):
    others = [("v", "a", 7, 1), ("u", "b", 7, 1)]
    events = read_orders(("u", "a", 2, 1), ("u", "a", 3, 3), ("u", "a", -returned, day), *others)
    events = apply_returns(events)
    assert events.clicked.all()
    assert sorted(events.quantities) == sorted([*expected, 7, 7])


def test_a_returned_purchase_changes_no_score():
    rows = [(user, (user * step) % 17, 1, step) for user in range(40) for step in range(9)]
    returned = [(user, 16, quantity, 4) for user in range(40) for quantity in (2, -2)]
    returned = [row for row in returned if not any(row[:2] == other[:2] for other in rows)]
    models = (recns.fit(read_orders(*log), **BRIEF_TRAINING) for log in (rows, rows + returned))
    pd.testing.assert_frame_equal(*(model.rank(1, range(17)) for model in models))
