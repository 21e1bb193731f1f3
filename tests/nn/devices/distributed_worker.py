"""Distributed steps and runs: torchrun ... distributed_worker.py LOG DIRECTORY."""

import sys

import numpy as np
import torch
from helpers import create_random_interactions

import recns
from recns.config.presets import resolve_settings
from recns.nn.components import CustomComponents
from recns.nn.hardware.devices import CPU
from recns.nn.hardware.workers import SINGLE_PROCESS, ProcessGroup
from recns.nn.samplers import SAMPLERS
from recns.nn.training.trainer import Trainer


class LowestScoreSampler(recns.Sampler):
    """Draws nothing at random, as workers that split the clicks each have their own draws."""

    def forward(self, batch):
        scores = batch.tables.users[batch.users] @ batch.tables.items.T
        return recns.Negatives(scores.argmin(dim=1, keepdim=True))


MODEL_PARALLEL = {
    "default": {},
    "paper": {"preset": "paper"},
    "mf, odd width": {"encoder": "mf", "encoder.dimensions": 7},
    **{name: {"sampler": name} for name in SAMPLERS},
}
DATA_PARALLEL = {
    "custom sampler": {"sampler": LowestScoreSampler()},
    "ngcf": {"sampler": LowestScoreSampler(), "encoder": "ngcf", "encoder.dropout": 0},
    "pinsage": {"sampler": LowestScoreSampler(), "encoder": "pinsage"},
    "one click": {
        "sampler": LowestScoreSampler(),
        "encoder": "graphsage",
        "batch_size": 1,
        "hide_batch": False,
    },
}

RUNS = {
    "paper": {"preset": "paper", "epochs": 4},
    "ngcf": {"encoder": "ngcf", "epochs": 4, "valid": None},
}


def compute_gradients(overrides, workers=SINGLE_PROCESS):
    overrides = dict(overrides)
    components, interactions = (
        CustomComponents.pop_from(overrides),
        create_random_interactions(3, 80, 90, 0.03, impression_density=0.1),
    )
    trainer = Trainer(
        interactions, resolve_settings({"steps": 2} | overrides), components, CPU, workers
    )
    trainer.start_epoch(0)
    torch.manual_seed(0)
    clicks = torch.from_numpy(trainer.train_edges[::2][: trainer.batch_size])
    loss = trainer.compute_gradients(clicks, np.random.default_rng(0))
    gradients = {name: parameter.grad for name, parameter in trainer.named_parameters()}
    gradients["table"] = trainer.model_parallel.gather_shards(
        gradients["table"], 1, trainer.settings.encoder.dimensions
    )
    return gradients | {"loss": loss}, trainer.table.shape[1]


if __name__ == "__main__":
    workers = ProcessGroup.join(CPU, "one step")
    gradients = {
        name: compute_gradients(overrides, workers)
        for name, overrides in (MODEL_PARALLEL | DATA_PARALLEL).items()
    }
    log, output_directory = sys.argv[1:]
    torch.save(gradients, f"{output_directory}/gradients{workers.rank}")
    for name, settings in RUNS.items():
        recns.fit(log, distributed=True, **settings).save(
            f"{output_directory}/{name}{workers.rank}"
        )
