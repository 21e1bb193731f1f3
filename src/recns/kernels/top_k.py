"""Top-k selection with one min-heap per user.

A heap key is an int64 that packs a score and an item, and sorts by score. Ties go to the lower
item index, so the result does not depend on the order of insertion.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from recns.kernels import Floats, Ints, Mask, kernel
from recns.kernels.parallel import get_index_buffer
from recns.kernels.ragged import RaggedArray

EMPTY_KEY = -(2**63)
EXCLUDED_INDEX = -2
"""The index buffer entry of an item that is excluded for the current user."""


class TopKFilter(NamedTuple):
    """The items that a result may contain, and its maximum length `k`."""

    allowed_items: Mask
    """A mask over all items, shared by all users."""
    excluded_items: RaggedArray
    """One row of item indices per user."""
    k: int

    def create_heaps(self) -> Ints:
        return np.full((len(self.excluded_items.offsets) - 1, max(1, self.k)), EMPTY_KEY)


def select_top_k(items: RaggedArray, scores: Floats, top_k: TopKFilter) -> Ints:
    """Return each user's heap of the highest-scoring `items` that pass the filter."""
    heaps = top_k.create_heaps()
    _select_top_k(items, scores, top_k, heaps, get_index_buffer(len(top_k.allowed_items)))
    return heaps


def select_first_k(ranked_items: Ints, top_k: TopKFilter) -> Ints:
    """Return each user's first k `ranked_items` that pass the filter, as keys with score 0."""
    heaps = top_k.create_heaps()
    _select_first_k(ranked_items, top_k, heaps, get_index_buffer(len(top_k.allowed_items)))
    return heaps


def merge_heaps(heaps: list[Ints], item_count: int) -> RaggedArray:
    """Return each user's distinct items in any of the heaps."""
    return RaggedArray(*_merge_heaps(np.concatenate(heaps, axis=1), get_index_buffer(item_count)))


def sort_heaps(heaps: Ints) -> tuple[Ints, Floats]:
    """Return items and scores by descending score. Short rows are padded with item -1."""
    keys = np.sort(heaps, axis=1)[:, ::-1]
    bits = (keys >> 32).astype(np.int32)
    return (~keys).astype(np.int32), (bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)


@kernel
def push_top_k(heaps: Ints, row: int, item: int, score: float) -> None:
    """Replace the minimum of heaps[row] with (score, item), if that is greater."""
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))
    key = (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | (~np.int64(item) & 0xFFFFFFFF)
    if key <= heaps[row, 0]:
        return
    index, size = 0, heaps.shape[1]
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += heaps[row, min(child + 1, size - 1)] < heaps[row, child]
        if heaps[row, child] >= key:
            break
        heaps[row, index], index = heaps[row, child], child
    heaps[row, index] = key


@njit(inline="always")
def get_min_score(heaps: Ints, row: int) -> np.float32:
    """Return the minimum of heaps[row]. Loops compare with it to skip most pushes."""
    if heaps[row, 0] == EMPTY_KEY:
        return np.float32(-np.inf)
    bits = heaps[row, 0] >> 32
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)


@njit(inline="always")
def fill_row_indices(rows: RaggedArray, row: int, index_buffer: Ints, value: int) -> None:
    for index in range(rows.offsets[row], rows.offsets[row + 1]):
        index_buffer[rows.values[index]] = value


@kernel
def _select_top_k(
    items: RaggedArray, scores: Floats, top_k: TopKFilter, heaps: Ints, index_buffer: Ints
) -> None:
    allowed_items = top_k.allowed_items
    for user in range(len(heaps)):
        fill_row_indices(top_k.excluded_items, user, index_buffer, EXCLUDED_INDEX)
        min_score = np.float32(-np.inf)
        for index in range(items.offsets[user], items.offsets[user + 1]):
            item, score = items.values[index], scores[index]
            if score >= min_score and allowed_items[item] and index_buffer[item] != EXCLUDED_INDEX:
                push_top_k(heaps, user, item, score)
                min_score = get_min_score(heaps, user)
        fill_row_indices(top_k.excluded_items, user, index_buffer, -1)


@kernel
def _select_first_k(ranked_items: Ints, top_k: TopKFilter, heaps: Ints, index_buffer: Ints) -> None:
    for user in range(len(heaps)):
        fill_row_indices(top_k.excluded_items, user, index_buffer, EXCLUDED_INDEX)
        count = 0
        for item in ranked_items:
            if top_k.allowed_items[item] and index_buffer[item] != EXCLUDED_INDEX:
                heaps[user, count] = ~np.int64(item) & 0xFFFFFFFF
                count += 1
                if count == heaps.shape[1]:
                    break
        fill_row_indices(top_k.excluded_items, user, index_buffer, -1)


@kernel
def _merge_heaps(heaps: Ints, index_buffer: Ints) -> tuple[Ints, Ints]:
    offsets, items, count = np.zeros(len(heaps) + 1, np.int32), np.empty(heaps.size, np.int32), 0
    for user in range(len(heaps)):
        for key in heaps[user]:
            item = np.int32(~key)
            if item >= 0 and index_buffer[item] < 0:
                index_buffer[item], items[count] = 0, item
                count += 1
        offsets[user + 1] = count
        for index in range(offsets[user], count):
            index_buffer[items[index]] = -1
    return offsets, items[:count]
