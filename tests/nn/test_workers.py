"""Two worker processes against a single process."""

import json
import os
import socket
import subprocess
import sys
import time

import distributed_worker
import pytest
import torch
from helpers import command

import recns
from recns.nn.training.checkpoints import CHECKPOINT_SUFFIX

pytestmark = pytest.mark.slow


def run_torchrun(*arguments):
    launch = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    argv = [*launch, "--local-addr=127.0.0.1", *map(str, arguments)]
    # The worker script imports tests/helpers.py.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(argv, capture_output=True, text=True, timeout=200, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def start_workers():
    """Start a worker for each list of arguments, as torchrun would on several machines."""
    started = []

    def start_processes(*commands):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        common_variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": 1}
        for rank, arguments in enumerate(commands):
            variables = common_variables | {"RANK": rank, "WORLD_SIZE": len(commands)}
            environment = os.environ | {name: str(value) for name, value in variables.items()}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen(command(*arguments), env=environment, **pipes))
        return started[-len(commands) :]

    yield start_processes
    for worker in started:
        worker.kill()
        worker.wait()


def compute_overlap(first, second):
    lists = [
        model.recommend(model.user_ids, k=20)[["user_id", "item_id"]] for model in (first, second)
    ]
    return len(lists[0].merge(lists[1])) / len(lists[0])


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory, files):
    directory = tmp_path_factory.mktemp("workers")
    run_torchrun(distributed_worker.__file__, files.train, directory)
    return directory


@pytest.mark.parametrize(
    "name", distributed_worker.MODEL_PARALLEL | distributed_worker.DATA_PARALLEL
)
def test_a_step_gives_the_gradients_of_one_process(output_directory, name):
    expected, width = distributed_worker.compute_gradients(
        (distributed_worker.MODEL_PARALLEL | distributed_worker.DATA_PARALLEL)[name]
    )
    actual, shard_width = torch.load(output_directory / "gradients1")[name]
    for part, values in expected.items():
        assert (actual[part] - values).abs().max() < 1e-4 * values.abs().max(), part
    assert shard_width == (width // 2 if name in distributed_worker.MODEL_PARALLEL else width)


def test_the_default_gives_the_lists_of_one_process(files, tmp_path):
    flags = "--out", tmp_path / "m", "--epochs", 6, "--set", "search=['regions']", "--json"
    report = json.loads(run_torchrun("-m", "recns", "train", files.train, *flags))
    single_process = recns.fit(files.train, epochs=6, search=["regions"])
    distributed = recns.load(tmp_path / "m")
    assert compute_overlap(single_process.vectors_only(), distributed.vectors_only()) >= 0.99
    item_embeddings = (
        model.state.pipeline.embeddings.items for model in (distributed, single_process)
    )
    torch.testing.assert_close(*item_embeddings, atol=5e-5, rtol=0)
    # The ranker amplifies rounding: in one process, a learning_rate 2e-7 higher gives 0.95.
    assert compute_overlap(single_process, distributed) >= 0.9
    assert len(report["validation"]["trials"]) == len(single_process.summary.validation.trials) > 1
    assert [file.name for file in tmp_path.glob("[!.]*")] == ["m"]


def test_the_paper_preset_gives_the_lists_of_one_process(files, output_directory):
    single_process = recns.fit(files.train, **distributed_worker.RUNS["paper"])
    assert compute_overlap(single_process, recns.load(output_directory / "paper0")) >= 0.98


def test_data_parallel_recall_matches_one_process(files, output_directory):
    models = (
        recns.load(output_directory / "ngcf0"),
        recns.fit(files.train, **distributed_worker.RUNS["ngcf"]),
    )
    distributed, single_process = (model.evaluate(files.test)["recall@20"] for model in models)
    assert distributed == pytest.approx(single_process, rel=0.1)


@pytest.mark.parametrize("name", distributed_worker.RUNS)
def test_every_worker_gets_the_same_model(output_directory, name):
    assert (output_directory / f"{name}0").read_bytes() == (
        output_directory / f"{name}1"
    ).read_bytes()


def test_a_run_resumes_after_a_worker_is_killed(start_workers, files, tmp_path):
    settings = {"preset": "paper", "epochs": 15, "batch_size": 2000, "valid": "none"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    # Only the first worker touches the output, so the second needs no such directory.
    commands = [("train", files.train, "--out", out, *flags) for out in (tmp_path / "m", "/no/m")]
    leader, follower = start_workers(*commands)
    while not list(tmp_path.glob(f"m.checkpoint/[!.]*{CHECKPOINT_SUFFIX}")):
        assert leader.poll() is None, leader.stderr.read()
        time.sleep(0.005)
    follower.kill()
    message = leader.communicate(timeout=60)[1]
    assert (leader.returncode, "Traceback" in message) == (2, False)
    assert "Another worker stopped" in message

    resumed = start_workers(*((*argv, "--resume") for argv in commands))
    outputs = [worker.communicate(timeout=100) for worker in resumed]
    assert "Resuming" in outputs[0][1]
    assert outputs[1] == ("", "")
    assert compute_overlap(recns.fit(files.train, **settings), recns.load(tmp_path / "m")) >= 0.98


def test_workers_with_different_logs_are_refused(start_workers, files, tmp_path):
    for worker in start_workers(
        *[("train", log, "--out", tmp_path / "m") for log in (files.train, files.test)]
    ):
        assert "other data, settings or devices" in worker.communicate(timeout=100)[1]
        assert worker.returncode == 2


def test_all_users_get_the_lists_of_one_process(cli, files):
    arguments = "recommend", files.model, "--all-users", "-k", 7
    assert run_torchrun("-m", "recns", *arguments) == cli(*arguments).out


def test_other_commands_are_rejected_under_torchrun(cli, files, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "without torchrun" in cli("update", files.model, files.test, status=2).err


def test_distributed_without_torchrun_is_rejected(shop):
    with pytest.raises(recns.RecnsError, match="Start each with torchrun"):
        recns.fit(shop[0], distributed=True)
