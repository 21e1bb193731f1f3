import contextlib
import json
import os

import pytest
import torch
from helpers import QUICK, communities, python

import recns
from recns.nn.encoders import ENCODERS
from recns.nn.samplers import SAMPLERS
from recns.nn.training.checkpoints import CHECKPOINT_SUFFIX
from recns.nn.training.trainer import Trainer

HOST_SCRIPT = """
import json, multiprocessing, os, random, sys
import numpy as np, torch, recns

def get_global_state():
    return {
        "python": random.getstate(),
        "numpy": repr(np.random.get_state()),
        "torch": torch.get_rng_state().tolist(),
        "environment": dict(os.environ),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "threads": torch.get_num_threads(),
    }

def recommend_all():
    model = recns.load(sys.argv[1])
    return model.recommend(model.user_ids).to_csv()

def fit_model():
    try:
        recns.fit(events, epochs=1, valid=None)
    except recns.RecnsError as error:
        return str(error)

before = get_global_state()
events = recns.simulate_shop(shoppers=300, visits=3)
recns.fit(events, epochs=1, valid=None, threads=2).save(sys.argv[1])
changed = [name for name, value in get_global_state().items() if value != before[name]]
lists = recommend_all()
with multiprocessing.get_context("fork").Pool(1) as pool:
    served, trained = (pool.apply_async(job).get(60) for job in (recommend_all, fit_model))
print(json.dumps({"changed": changed, "same lists": served == lists, "trained": trained}))
"""


@pytest.fixture(scope="module")
def host_report(tmp_path_factory):
    """The output of a new process that trains on two threads, and then forks."""
    environment = {name: os.environ[name] for name in os.environ if not name.startswith("KMP")}
    environment["NUMBA_NUM_THREADS"] = "2"
    return json.loads(python(HOST_SCRIPT, tmp_path_factory.mktemp("host") / "m", env=environment))


@pytest.mark.slow
def test_fit_preserves_global_state(host_report):
    assert host_report["changed"] == []


@pytest.mark.slow
def test_forked_child_recommends_and_trains_or_raises(host_report):
    assert host_report["same lists"]
    assert host_report["trained"] is None or "spawn" in host_report["trained"]


@contextlib.contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def fit_and_recommend(**keywords):
    return recns.fit(communities(), **QUICK, **keywords).recommend(range(20)).to_csv()


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        use_float64,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
)
@pytest.mark.slow
def test_the_callers_torch_modes_change_nothing(mode):
    def get_tensor_properties():
        product = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
        return product.dtype, product.device, product.requires_grad, product.is_inference()

    expected = fit_and_recommend(encoder="ngcf")
    with mode():
        before = get_tensor_properties()
        assert fit_and_recommend(encoder="ngcf") == expected
        assert get_tensor_properties() == before


@pytest.mark.parametrize(
    "overrides",
    [
        *({"encoder": name} for name in ENCODERS),
        *({"sampler": name} for name in SAMPLERS),
        {"preset": "paper", "sampler": {"alpha": "random"}},
        {"sampler": {"selection": "band"}},
    ],
    ids=str,
)
def test_training_never_advances_the_global_torch_rng(monkeypatch, overrides):
    def check_rng_state(trainer, *arguments):
        assert torch.equal(torch.get_rng_state(), before)
        return compute_gradients(trainer, *arguments)

    before, compute_gradients = torch.get_rng_state(), Trainer.compute_gradients
    monkeypatch.setattr(Trainer, "compute_gradients", check_rng_state)
    recns.fit(communities(), **QUICK, **overrides)


@pytest.mark.parametrize("corrupt", [lambda data: b"", lambda data: data[:-9] + b"123456789"])
def test_corrupt_checkpoint_is_recomputed(tmp_path, caplog, corrupt):
    expected = fit_and_recommend(checkpoints=tmp_path)
    for file in tmp_path.glob(f"*{CHECKPOINT_SUFFIX}"):
        file.write_bytes(corrupt(file.read_bytes()))
    assert fit_and_recommend(checkpoints=tmp_path, resume=True) == expected
    assert "is damaged" in caplog.text
