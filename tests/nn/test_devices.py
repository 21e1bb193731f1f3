"""The code for GPUs. Other tests are kept on the CPU, so each device gets a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ENVIRONMENT
from helpers import QUICK, communities, create_random_interactions, python
from hypothesis import given
from hypothesis import strategies as st

import recns
from recns.nn.hardware import devices
from recns.nn.hardware.devices import CPU, RaggedTensor
from recns.nn.ops import sampling
from recns.nn.training.trainer import Trainer


@pytest.mark.parametrize("device", ["fake", "cuda"])
@pytest.mark.slow
def test_device_results_match_the_cpu(device):
    detection_code = "import torch; print(torch.cuda.is_available())"
    if device == "cuda" and not (
        torch.version.cuda and "True" in python(detection_code, env=ENVIRONMENT)
    ):
        pytest.skip("needs a GPU")
    checks = Path(__file__).parent / "devices" / "checks.py"
    environment = (ENVIRONMENT if device == "cuda" else os.environ) | {"RECNS_TEST_DEVICE": device}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", checks],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@given(st.integers(0, 2**63 - 1), st.floats(0.01, 0.6), st.integers(1, 40))
def test_sampling_kernels_match_their_torch_definitions(key, density, count):
    interactions, rng = (
        create_random_interactions(key, density=density, impression_density=density / 2),
        np.random.default_rng(key),
    )
    positives, impressions = (
        RaggedTensor.from_csr(pairs, CPU)
        for pairs in (interactions.clicks, interactions.impressions)
    )
    users = torch.from_numpy(np.sort(rng.integers(30, size=90, dtype=np.int32)))
    weights = rng.integers(1, 2**32, size=40)
    sums = [torch.tensor([0, *np.cumsum(terms)]) for terms in (weights, weights[positives.values])]
    sums.append(sums[0][positives.values] - sums[1][:-1])
    scores = torch.from_numpy(rng.normal(size=len(impressions.values)).astype(np.float32))
    candidates = torch.from_numpy(rng.integers(40, size=(90, count), dtype=np.int32))
    betas = torch.from_numpy(rng.integers(3, size=30))
    for function, arguments in {
        sampling.sample_uniform: (positives, 40, users, key, count),
        sampling.sample_weighted: (positives, tuple(sums), users, key, count),
        sampling.sample_from_rows: (impressions, users, key, count),
        sampling.sample_columns: ((candidates + 1).float().cumsum(dim=1), key, 7),
        sampling.select_impressions: (impressions, scores, users.long(), candidates, betas),
    }.items():
        torch.testing.assert_close(function(*arguments), function.__wrapped__(*arguments))


@pytest.mark.parametrize(
    ("name", "gpu_index", "expected"),
    [(None, None, "cuda:1"), ("cuda", 0, "cuda:0"), ("cuda:0", 1, "cuda:0"), ("cpu", 1, "cpu")],
)
def test_device_selection_with_two_gpus(monkeypatch, name, gpu_index, expected):
    for function, return_value in {
        "is_available": True,
        "device_count": 2,
        "current_device": 1,
    }.items():
        monkeypatch.setattr(torch.cuda, function, lambda return_value=return_value: return_value)
    assert str(devices.choose_device(name, gpu_index)) == expected
    with pytest.raises(recns.RecnsError, match="no cuda:2"):
        devices.choose_device("cuda", 2)


@pytest.mark.parametrize(("name", "message"), [("cuda", "finds no GPU"), ("gpu", "Unknown device")])
def test_a_wrong_device_is_refused_before_the_log_is_read(cli, files, tmp_path, name, message):
    train = "train", tmp_path / "missing.csv", "--out", tmp_path / "m"
    for command in (train, ("evaluate", files.model, files.test)):
        assert message in cli(*command, "--device", name, status=2).err


def test_running_out_of_gpu_memory_names_the_remedy(monkeypatch):
    def raise_out_of_memory(trainer, epoch):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "run_epoch", raise_out_of_memory)
    with pytest.raises(recns.RecnsError, match=r"ran out of memory\. Pass --device cpu"):
        recns.fit(communities(), **QUICK)
