import numpy as np
from scipy.sparse import csr_array

from recns.kernels.adjacency import WeightedAdjacency
from recns.kernels.parallel import get_index_buffer
from recns.kernels.ragged import RaggedArray

NODE_COUNT = 12


def test_sums_match_dense_products():
    rng = np.random.default_rng(0)
    has_edge = rng.random((NODE_COUNT, NODE_COUNT)) < 0.3
    has_edge[10:] = False
    dense = (rng.integers(1, 9, (*has_edge.shape, 2)) * has_edge[..., None]).astype(np.float32)
    graph = WeightedAdjacency(RaggedArray.from_csr(csr_array(has_edge[:10])), dense[has_edge])
    assert graph.is_valid(NODE_COUNT, 2)
    assert not graph.is_valid(NODE_COUNT, 1)
    seeds = RaggedArray.from_lengths(np.array([4, 0, 3]), np.array([0, 3, 11, 7, 3, 9, 10]))
    weights = rng.integers(1, 5, (7, 3)).astype(np.float32)
    weights[1] = 0
    expected = np.zeros((3, NODE_COUNT, 2, 3))
    for row, seed, weight in zip(seeds.row_indices, seeds.values, weights, strict=True):
        expected[row] += dense[seed][..., None] * weight

    nodes, sums = graph.propagate(seeds, weights[:, 0].copy(), NODE_COUNT)
    pairs = zip(nodes.row_indices, nodes.values, strict=True)
    assert sorted(pairs) == list(map(tuple, np.argwhere(expected[..., 0, 0])))
    np.testing.assert_array_equal(sums, expected[nodes.row_indices, nodes.values, 0, 0])

    targets = RaggedArray.from_lists([rng.permutation(NODE_COUNT)[:8] for _ in range(3)])
    sums = graph.sum_weights(seeds, weights, targets, NODE_COUNT).transpose(2, 0, 1)
    np.testing.assert_array_equal(sums, expected[targets.row_indices, targets.values])
    incoming = graph.get_weights_to(np.arange(NODE_COUNT), 2, NODE_COUNT)
    np.testing.assert_array_equal(incoming, dense[:, 2].T)
    assert (get_index_buffer(NODE_COUNT) == -1).all()
