from dataclasses import replace

import numpy as np
import pytest
from helpers import log_of

from recns.data.deduplication import find_duplicates


def create_rows(rng, user_count):
    bounds = user_count, 3, 2, 8
    return [tuple(map(int, rng.integers(bounds))) for _ in range(60)]


@pytest.mark.parametrize("tolerance", [0.0, 2.0, np.inf])
def test_matches_a_slow_reference(tolerance):
    rng = np.random.default_rng(0)
    new_rows, rows = create_rows(rng, 4), create_rows(rng, 3)
    expected_new, expected = np.zeros((2, 60), bool)
    for new_index in sorted(range(60), key=new_rows.__getitem__):
        for index in sorted(range(60), key=rows.__getitem__):
            *key, timestamp = rows[index]
            *new_key, new_timestamp = new_rows[new_index]
            is_close = abs(timestamp - new_timestamp) <= tolerance
            if not expected[index] and key == new_key and is_close:
                expected_new[new_index] = expected[index] = True
                break
    new_mask, mask = find_duplicates(log_of(*new_rows), log_of(*rows), tolerance)
    assert 0 < expected.sum() < 60
    assert (new_mask.tolist(), mask.tolist()) == (expected_new.tolist(), expected.tolist())


def test_an_optional_column_is_compared_only_if_both_logs_have_it():
    events = log_of(("u", "a"), ("u", "b"))
    rated = replace(events, ratings=np.float32([np.nan, 4]))
    rerated = replace(events, ratings=np.float32([np.nan, 5]))
    assert find_duplicates(rerated, rated, 0, ("ratings",))[0].tolist() == [True, False]
    assert find_duplicates(rerated, events, 0, ("ratings",))[0].all()
