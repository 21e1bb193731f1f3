import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recns.kernels.ragged import RaggedArray, build_pair_matrix, find_entries, group_indices

ROWS = st.lists(st.lists(st.integers(0, 9), max_size=5), min_size=1, max_size=6)


def to_ragged(rows):
    return RaggedArray.from_lists([np.array(row, np.int32) for row in rows])


def to_lists(ragged):
    return [row.tolist() for row in np.split(ragged.values, ragged.offsets[1:-1])]


@given(ROWS)
def test_row_operations_match_python_lists(rows):
    ragged = to_ragged(rows)
    assert ragged.is_valid(10)
    assert to_lists(RaggedArray.from_lengths(ragged.lengths, ragged.values)) == rows
    assert ragged.row_indices.tolist() == [index for index, row in enumerate(rows) for _ in row]
    assert ragged.positions.tolist() == [index for row in rows for index in range(len(row))]
    expected = [[value for value in row if value > 4] for row in rows]
    assert to_lists(ragged.filter(ragged.values > 4)) == expected
    expected = [left + right for left, right in zip(rows, rows[::-1], strict=True)]
    assert to_lists(ragged.concatenate_rows(to_ragged(rows[::-1]))) == expected
    selected, indices = ragged.take(np.array([len(rows) - 1, -1, 0]))
    assert to_lists(selected) == [rows[-1], [], rows[0]]
    assert ragged.values[indices].tolist() == rows[-1] + rows[0]
    top_two = to_lists(ragged.filter(ragged.mask_top_k(ragged.values, 2)))
    assert [sorted(row) for row in top_two] == [sorted(row)[-2:] for row in rows]


@pytest.mark.parametrize(
    ("offsets", "values"),
    [([0, 1], [3]), ([0, 1], [-1]), ([0, 2], [0]), ([1, 1], [0]), ([0, 2, 1], [0])],
)
def test_out_of_bounds_array_is_invalid(offsets, values):
    assert not RaggedArray(np.int32(offsets), np.int32(values)).is_valid(3)


@given(ROWS)
def test_group_indices_and_find_entries_match_linear_search(rows):
    ragged = to_ragged(rows)
    expected = [np.flatnonzero(ragged.values == value).tolist() for value in range(10)]
    assert to_lists(group_indices(ragged.values, 10)) == expected
    matrix = build_pair_matrix(ragged.row_indices, ragged.values, (len(rows), 10))
    pairs = sorted(set(zip(ragged.row_indices, ragged.values, strict=True)))
    expected = [pairs.index(pair) if pair in pairs else -1 for pair in np.ndindex(matrix.shape)]
    assert find_entries(matrix, *np.indices(matrix.shape).reshape(2, -1)).tolist() == expected
