"""RecBole's seconds to prepare a log and to train an epoch: recbole_run.py CLICKS.csv BATCH.

An epoch is estimated from four steps, after one to warm up.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model

rows, batch = pd.read_csv(sys.argv[1], usecols=["user_id", "item_id"]), int(sys.argv[2])
del sys.argv[1:]  # RecBole reads them as settings


def prepare_loader(model, candidates):
    negatives = {
        "distribution": "uniform",
        "sample_num": 1,
        "dynamic": bool(candidates),
        "candidate_num": candidates,
    }
    settings = {
        "data_path": ".",
        "use_gpu": False,
        "train_batch_size": batch,
        "n_layers": 3,
        "train_neg_sample_args": negatives,
        "eval_args": {"split": {"RS": [1, 0, 0]}},
    }
    config = Config(model=model, dataset="log", config_dict=settings)
    start_time = time.perf_counter()
    loader = data_preparation(config, create_dataset(config))[0]
    return config, loader, time.perf_counter() - start_time


def measure_epoch(name, candidates=0):
    config, loader, preparation = prepare_loader(name, candidates)
    model = get_model(name)(config, loader._dataset)
    loader.get_model(model)
    optimizer, end_times = torch.optim.Adam(model.parameters()), []
    for _, interactions in zip(range(5), loader, strict=False):
        optimizer.zero_grad()
        model.calculate_loss(interactions).backward()
        optimizer.step()
        end_times.append(time.perf_counter())
    return (end_times[-1] - end_times[0]) / (len(end_times) - 1) * len(rows) / batch, preparation


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    Path("log").mkdir()
    rows.add_suffix(":token").to_csv("log/log.inter", sep="\t", index=False)
    (ngcf, first), (dns, second) = measure_epoch("NGCF"), measure_epoch("LightGCN", candidates=32)
print(json.dumps({"ngcf": ngcf, "dns": dns, "preparation": min(first, second)}))
