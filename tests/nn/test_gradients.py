"""The operations, the losses, the encoders and whole steps, against dense autograd."""

import weakref

import numpy as np
import pytest
import torch
from helpers import build_dense_adjacency, create_random_interactions
from scipy import sparse
from torch.nn.functional import leaky_relu, normalize, relu, softplus
from torch.testing import assert_close

from recns import RecnsError
from recns.config import losses
from recns.config.presets import resolve_settings
from recns.kernels.matrices import allocate_matrix, reuse_allocations
from recns.nn.components import CustomComponents
from recns.nn.encoders import ENCODERS
from recns.nn.hardware.runtime import use_threads
from recns.nn.losses import compute_losses
from recns.nn.ops import products as ops
from recns.nn.ops.adjacency import Adjacency, ClickAdjacency
from recns.nn.ops.compiled import products
from recns.nn.training import trainer
from recns.nn.training.trainer import Trainer

WIDTHS = 1, 7, 32, 64, 100, 128


def assert_same_gradients(actual, dense, inputs):
    assert_close(actual, dense, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(dense)
    expected = torch.autograd.grad(dense, inputs, direction)
    assert_close(torch.autograd.grad(actual, inputs, direction), expected, atol=1e-3, rtol=1e-3)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("weights", [(0, 1), (0.5,), (0.1, 0.2, 0.3, 0.4)])
def test_propagate_with_a_matrix_that_is_not_symmetric(width, weights):
    dense = torch.rand(30, 30) * (torch.rand(30, 30) < 0.1)
    dense[-3:] = 0
    table = torch.randn(30, width, requires_grad=True)
    expected = sum(weight * dense.matrix_power(hops) @ table for hops, weight in enumerate(weights))
    assert_same_gradients(
        ops.propagate(Adjacency(sparse.csr_array(dense.numpy())), table, weights), expected, [table]
    )


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("thread_count", [1, 3])
def test_score_pairs_matches_dense_autograd(monkeypatch, width, thread_count):
    monkeypatch.setattr(products, "get_num_threads", lambda: thread_count)
    left, right = (torch.randn(rows, width, requires_grad=True) for rows in (70, 90))
    rows, columns = torch.randint(70, (600,)), torch.randint(70, (600, 4))
    for other in (right, left):
        expected = (left[rows, None] * other[columns]).sum(dim=2)
        assert_same_gradients(ops.score_pairs(left, other, rows, columns), expected, [left, other])


def test_gradients_add_up_in_a_table_that_is_not_contiguous():
    left, right = torch.randn(4, 3).T.requires_grad_(), torch.randn(5, 4)
    for _ in range(2):
        ops.score_pairs(left, right, torch.tensor([1]), torch.tensor([[2]])).sum().backward()
    assert_close(left.grad[1], 2 * right[2])


@pytest.mark.parametrize("item", [-1, 3])
def test_no_invalid_index_reaches_a_kernel(item):
    with pytest.raises(RecnsError, match="Indices must be in the range 0 to 2"):
        ops.score_pairs(
            torch.ones(3, 2), torch.ones(3, 2), torch.tensor([0]), torch.tensor([[item]])
        )


def test_allocation_is_reused_only_after_its_last_view_is_deleted():
    with reuse_allocations():
        view = torch.from_numpy(allocate_matrix(10, 4)[2:])[1:]
        address = view.data_ptr() - 3 * 16
        other = allocate_matrix(10, 4)
        del view
        assert other.ctypes.data != address
        assert allocate_matrix(10, 4).ctypes.data == address


def test_a_graph_is_freed_without_waiting_for_the_collector():
    graph = ClickAdjacency(create_random_interactions(0).clicks)
    transposed = weakref.ref(graph.transposed)
    del graph
    assert transposed() is None


def test_losses_match_worked_examples():
    positive, negatives = torch.tensor([1.0]), torch.tensor([[0.95, 0.0, 2.0]])
    assert compute_losses(losses.Hinge(margin=0.1), positive, negatives).item() == pytest.approx(
        (0.05 + 0 + 1.1) / 3
    )
    assert compute_losses(losses.BPR(), positive, negatives).item() == pytest.approx(
        (0.66846 + 0.31326 + 1.31326) / 3, abs=1e-5
    )
    # ln(1 + 0.95123 + 0.36788 + 2.71828), and the same with each term times e
    assert compute_losses(losses.Softmax(margin=0), positive, negatives).item() == pytest.approx(
        1.61689, abs=1e-5
    )
    assert compute_losses(losses.Softmax(margin=1), positive, negatives).item() == pytest.approx(
        2.48280, abs=1e-5
    )


def test_bpr_is_finite_for_a_large_score_difference():
    positive = torch.tensor([-200.0], requires_grad=True)
    loss = compute_losses(losses.BPR(), positive, torch.zeros(1, 1))
    loss.backward()
    assert (loss.item(), positive.grad.item()) == (200, -1)


def compute_dense_lightgcn(encoder, table, interactions):
    graph = build_dense_adjacency(interactions)
    return (table + graph @ table + graph @ graph @ table + graph @ graph @ graph @ table) / 4


def compute_dense_ngcf(encoder, table, interactions):
    outputs = [table]
    for first, second in zip(encoder.sums, encoder.products, strict=True):
        aggregated = build_dense_adjacency(interactions) @ table
        table = leaky_relu(
            (aggregated + table) @ first.weight.T + (aggregated * table) @ second.weight.T, 0.2
        )
        outputs.append(encoder.output_norm * normalize(table))
    return torch.cat(outputs, dim=1)


def compute_dense_graphsage(encoder, table, interactions):
    def apply_layer(depth, h):
        mean = build_dense_adjacency(interactions, power=1) @ h
        return torch.cat([h @ encoder.own[depth].weight.T, mean @ encoder.near[depth].weight.T], 1)

    return encoder.output_norm * normalize(apply_layer(1, relu(apply_layer(0, table))))


def compute_dense_pinsage(encoder, table, interactions):
    importance = torch.tensor(encoder.graph.matrix.toarray())
    for q, w in zip(encoder.messages, encoder.updates, strict=True):
        pooled = importance @ relu(table @ q.weight.T + q.bias)
        table = normalize(relu(torch.cat([table, pooled], 1) @ w.weight.T + w.bias))
    return relu(table @ encoder.hidden.weight.T + encoder.hidden.bias) @ encoder.output.weight.T


DENSE_ENCODERS = {
    "lightgcn": compute_dense_lightgcn,
    "mf": lambda encoder, table, interactions: table * 1,
    "ngcf": compute_dense_ngcf,
    "graphsage": compute_dense_graphsage,
    "pinsage": compute_dense_pinsage,
}


@pytest.mark.parametrize("name", ENCODERS)
def test_encoders_match_their_dense_formulas(name):
    interactions = create_random_interactions(0, density=0.15)
    model = Trainer(
        interactions,
        resolve_settings({"preset": "paper", "encoder": name, "encoder.dimensions": 10}),
        CustomComponents(),
    ).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
    expected = DENSE_ENCODERS[name](model.encoder, model.table, interactions)
    assert_same_gradients(model.encoder(model.table), expected, list(model.parameters()))
    final, layers = model.encoder.layers(model.table)
    assert_close(sum(query @ key.T for query, key in layers), final @ final.T, atol=1e-4, rtol=1e-4)
    assert_close(final, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("hide_batch", [False, True])
@pytest.mark.parametrize("chunk_size", [7, 1000])
def test_chunked_step_matches_dense_autograd(monkeypatch, hide_batch, chunk_size):
    monkeypatch.setattr(trainer, "CPU_CHUNK_SIZE", chunk_size)
    interactions = create_random_interactions(1, density=0.15)
    settings = resolve_settings(
        {"preset": "lightgcn", "l2": 0.3, "hide_batch": hide_batch, "encoder.layer_zero": False}
    )
    model, sampled = Trainer(interactions, settings, CustomComponents()), []
    model.sampler.register_forward_hook(lambda module, inputs, output: sampled.append(output.items))
    clicks = torch.from_numpy(model.train_edges[::4])
    loss = model.compute_gradients(clicks, np.random.default_rng(0))

    users, items = model.edge_users[clicks], 30 + model.positives.values[clicks]
    negatives, graph = 30 + torch.cat(sampled)[:, 0], build_dense_adjacency(interactions)
    assert_close(torch.tensor(model.encoder.graph.matrix.toarray()), graph)
    if hide_batch:
        graph[users, items] = graph[items, users] = 0
    table = model.table.detach().clone().requires_grad_()
    final = sum(graph.matrix_power(hops) for hops in (1, 2, 3)) @ table / 3
    expected = softplus((final[users] * (final[negatives] - final[items])).sum(dim=1)).mean()
    penalty = sum(table[nodes].square().sum() for nodes in (users, items, negatives))
    (expected + 0.3 / 2 * penalty / len(clicks)).backward()
    assert loss.item() == pytest.approx(expected.item())
    assert_close(model.table.grad, table.grad, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("sampler", ["recns", "dns"])
@pytest.mark.slow
def test_a_step_propagates_once_each_way_whatever_the_threads(monkeypatch, sampler):
    calls, evaluate_polynomial, results = [], ops._evaluate_polynomial, []
    monkeypatch.setattr(
        ops, "_evaluate_polynomial", lambda *inputs: calls.append(1) or evaluate_polynomial(*inputs)
    )
    for threads in (1, 2):
        with use_threads(threads):
            model = Trainer(
                create_random_interactions(2, 300, 400, impression_density=0.1),
                resolve_settings({"preset": "paper", "sampler": sampler}),
                CustomComponents(),
            )
            results.append(model.sample_negatives(model.train_edges)[1])
            calls.clear()
            model.run_epoch(0)
        assert len(calls) == 2 * model.steps
    assert torch.equal(*results)
