"""Bit-parallel breadth-first search of a bipartite graph, from up to 64 sources at once."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from recns.kernels import Ints, Words, kernel
from recns.kernels.ragged import RaggedArray

WORD_BITS = 64


class SearchState(NamedTuple):
    """The search state of one side of the graph: the users or the items."""

    words: Words
    """For each node, a bitset of the sources that have reached it."""
    visited: Ints
    """The nodes with a nonzero bitset, so that a reset costs no more than the search."""
    visited_count: Ints
    """The used length of `visited`, as a mutable array of one element."""


@kernel
def create_search_state(edges: RaggedArray) -> SearchState:
    words = np.zeros(len(edges.offsets) - 1, np.uint64)
    return SearchState(words, np.empty(len(words) + 1, np.int32), np.zeros(1, np.int64))


@kernel
def restart_search(source_side: SearchState, target_side: SearchState, sources: Ints) -> None:
    """Clear both states, and start a search from up to 64 distinct nodes of `source_side`."""
    for side in (source_side, target_side):
        for node in side.visited[: side.visited_count[0]]:
            side.words[node] = 0
        side.visited_count[0] = 0
    for bit, node in enumerate(sources):
        source_side.words[node] = np.uint64(1) << np.uint64(bit)
        source_side.visited[bit] = node
    source_side.visited_count[0] = len(sources)


@kernel
def advance_search(
    forward_edges: RaggedArray,
    reverse_edges: RaggedArray,
    source_side: SearchState,
    target_side: SearchState,
    start_hop: int,
    end_hop: int,
) -> None:
    """Continue a search that has completed `start_hop` hops until it has completed `end_hop`."""
    for hop in range(start_hop, end_hop):
        edges = reverse_edges if hop % 2 else forward_edges
        source, target = (target_side, source_side) if hop % 2 else (source_side, target_side)
        words, visited, count = target.words, target.visited, target.visited_count[0]
        for node in source.visited[: source.visited_count[0]]:
            word = source.words[node]
            for signed_index in edges.values[edges.offsets[node] : edges.offsets[node + 1]]:
                neighbour = np.uint32(signed_index)  # avoids the negative index check
                visited[np.uint64(count)] = neighbour
                count += words[neighbour] == 0
                words[neighbour] |= word
        target.visited_count[0] = count


@njit(inline="always")
def gather_bits(edges: RaggedArray, node: int, words: Words) -> np.uint64:
    """Return the union of the bitsets of the neighbours of `node`: one more hop, for it only."""
    word = np.uint64(0)
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        word |= words[np.uint32(edges.values[np.uint32(edge)])]
    return word


@njit(inline="always")
def create_bit_mask(bit_count: int) -> np.uint64:
    """Return the word whose lowest `bit_count` bits are set, for 1 to 64."""
    return ~np.uint64(0) >> np.uint64(WORD_BITS - bit_count)


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, False))

    return types.int64(types.uint64), generate_code
