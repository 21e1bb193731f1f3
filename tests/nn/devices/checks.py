"""What a GPU must do, against the CPU. test_devices.py runs this file for each device."""

import os
import threading

import numpy as np
import pytest
import torch
from helpers import communities, compute_community_accuracy, create_random_interactions
from torch.testing import assert_close

import recns
from recns.config.presets import resolve_settings
from recns.data.interactions import InteractionMatrix
from recns.nn.components import CustomComponents
from recns.nn.encoders import ENCODERS
from recns.nn.hardware import devices, runtime, scoring
from recns.nn.ops import products as ops
from recns.nn.samplers import SAMPLERS
from recns.nn.samplers import recns as recns_sampler
from recns.nn.training.trainer import Trainer

IS_CUDA = os.environ["RECNS_TEST_DEVICE"] == "cuda"
if IS_CUDA:
    DEVICE = torch.device("cuda", 0)
else:
    import fake_device
    from fake_device import DEVICE

INTERACTIONS = create_random_interactions(
    5, users=60, items=70, density=0.03, impression_density=0.2
)
VARIANTS = [
    *({"sampler": sampler} for sampler in SAMPLERS),
    *({"encoder": encoder} for encoder in ENCODERS if encoder != "lightgcn"),
    {"encoder": "ngcf", "sampler": "mixgcf", "loss": "bpr"},
    {"preset": "paper"},
    {"preset": "paper", "sampler": {"beta": "all", "alpha": "random", "merge": "mean"}},
    {"preset": "paper", "sampler": {"selection": "band", "pseudo_positives": 0.5, "hops": 5}},
]


@pytest.fixture(autouse=True)
def select_test_device(monkeypatch):
    """The fake device is chosen wherever a GPU would be."""

    def choose_device(name, card=None):
        return devices.CPU if name == "cpu" else DEVICE

    for module in () if IS_CUDA else (devices, runtime):
        monkeypatch.setattr(module, "choose_device", choose_device)


@pytest.mark.parametrize("overrides", VARIANTS, ids=str)
def test_a_step_gives_the_gradients_of_the_cpu(monkeypatch, overrides):
    monkeypatch.setattr(ops, "MAX_GATHER_SIZE", 20_000)
    gradients, used_torch_rng = [], []
    for device in (devices.CPU, DEVICE):
        trainer = Trainer(INTERACTIONS, resolve_settings(overrides), CustomComponents(), device)
        trainer.start_epoch(0)
        before = torch.manual_seed(0).get_state()
        clicks = devices.to_device(trainer.train_edges[::2], device)
        trainer.compute_gradients(clicks, np.random.default_rng(0))
        gradients.append([parameter.grad.cpu() for parameter in trainer.parameters()])
        used_torch_rng.append(not torch.equal(before, torch.get_rng_state()))
    if IS_CUDA and used_torch_rng[0]:
        pytest.skip("torch's own random numbers differ on a GPU")
    assert_close(*gradients, atol=1e-6, rtol=1e-3)


# The fake device is slow, and its gradients are compared for every variant above.
@pytest.mark.parametrize("overrides", VARIANTS if IS_CUDA else VARIANTS[:1], ids=str)
def test_learns_planted_communities(overrides):
    model = recns.fit(communities(), **overrides, valid=None, epochs=8, steps=4, l2=0.04)
    assert compute_community_accuracy(model) > 0.8


@pytest.mark.skipif(IS_CUDA, reason="only the fake device counts its copies")
@pytest.mark.parametrize("overrides", VARIANTS, ids=str)
def test_no_tensor_leaves_the_device_in_an_epoch(overrides):
    trainer = Trainer(
        INTERACTIONS, resolve_settings(overrides | {"steps": 2}), CustomComponents(), DEVICE
    )
    trainer.start_epoch(0)
    fake_device.host_copy_sizes.clear()
    trainer.run_epoch(0)
    assert fake_device.host_copy_sizes == []
    trainer.compute_embeddings()
    assert fake_device.host_copy_sizes


def test_pools_are_refilled_in_the_background_and_give_the_same_model(monkeypatch):
    options = {"preset": "paper", "valid": None, "epochs": 3, "steps": 2}
    expected, threads = recns.fit(communities(), device="cpu", **options), []
    fill = recns_sampler.fill_pools

    def record_thread(*arguments):
        threads.append(threading.current_thread() is threading.main_thread())
        fill(*arguments)

    monkeypatch.setattr(recns_sampler, "fill_pools", record_thread)
    model = recns.fit(communities(), **options)
    assert threads == [True, False, False]
    assert (
        np.median(
            abs(model.state.pipeline.embeddings.items - expected.state.pipeline.embeddings.items)
        )
        < 1e-5
    )


def test_a_run_resumes_from_the_state_of_the_cpu():
    settings = resolve_settings({"epochs": 2, "steps": 2})
    trainers = [
        Trainer(InteractionMatrix.from_events(communities()), settings, CustomComponents(), device)
        for device in (devices.CPU, DEVICE)
    ]
    trainers[0].start_epoch(0)
    trainers[0].run_epoch(0)
    trainers[1].load_state({name: array.copy() for name, array in trainers[0].get_state().items()})
    for trainer in trainers:
        trainer.start_epoch(1)
        trainer.run_epoch(1)
    assert_close(*(trainer.get_state() for trainer in trainers), atol=1e-3, rtol=1e-3)


def test_evaluation_equals_that_of_the_cpu(monkeypatch, model, shop):
    monkeypatch.setattr(scoring, "MAX_DEVICE_SCORES", 50_000)
    metrics = "recall@20", "ndcg@5", "map@1000", "coverage@3", "auc"
    for scored in (model, model.vectors_only()):
        expected = scored.evaluate(shop[1], metrics)
        assert scored.evaluate(shop[1], metrics, device="cuda") == pytest.approx(expected, abs=1e-3)


def test_fit_update_and_compare(shop):
    options = {"epochs": 3, "steps": 2, "search": []}
    model = recns.fit(shop[0], **options)
    assert model.summary.validation.score > model.summary.validation.popularity_score
    assert (
        model.update(shop[1]).state.histories.positives.recency_ranks.size
        > model.state.histories.positives.recency_ranks.size
    )
    rows = recns.compare(shop[0], samplers=["recns", "dns"], seeds=1, **options).to_frame()
    assert rows["hardness"][1] > rows["hardness"][0]


def test_custom_sampler_runs_on_the_gpu_only_on_request():
    batch_devices = set()

    class CustomSampler(recns.Sampler):
        def forward(self, batch):
            batch_devices.add(batch.device)
            return recns.Negatives(batch.unclicked(1))

    recns.fit(communities(), sampler=CustomSampler(), valid=None, epochs=1)
    assert batch_devices == {devices.CPU}
    recns.fit(communities(), sampler=CustomSampler(), valid=None, epochs=1, device="cuda")
    assert batch_devices == {devices.CPU, DEVICE}
