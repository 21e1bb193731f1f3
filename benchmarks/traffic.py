"""What each worker sends in a step, as loopback counts it: torchrun ... traffic.py LOG."""

import sys

import psutil
from common import print_row

import recns
from recns.config.presets import resolve_settings
from recns.data.interactions import InteractionMatrix
from recns.nn.hardware.devices import CPU
from recns.nn.hardware.workers import ProcessGroup
from recns.nn.training.loop import Runtime

interactions, process_group = (
    InteractionMatrix.from_events(recns.read(sys.argv[1])),
    ProcessGroup.join(CPU, "traffic"),
)
for overrides in ({}, {"preset": "paper"}, {"preset": "lightgcn"}, {"encoder": "ngcf"}):
    trainer = Runtime(process_group=process_group).create_trainer(
        interactions, resolve_settings(overrides)
    )
    trainer.start_epoch(0)
    initial_bytes = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    trainer.run_epoch(0)
    sent_bytes = (
        psutil.net_io_counters(pernic=True)["lo"].bytes_sent - initial_bytes
    ) / process_group.size
    if process_group.is_leader:
        print_row(
            overrides,
            "MB a step",
            sent_bytes / trainer.steps / 1e6,
            "bytes a click",
            sent_bytes / interactions.clicks.nnz,
        )
