"""LensKit's LightGCN: lenskit_run.py CLICKS.csv BATCH [RATE DECAY SECONDS DIRECTORY].

Prints the seconds of an epoch. With a directory, it trains for that long and saves each epoch's
embeddings there, in the order of the ids, which must then be integers.
"""

import json
import statistics
import sys
import time

import numpy as np
import pandas as pd
import torch
from lenskit.data import from_interactions_df
from lenskit.flexmf import FlexMFImplicitScorer
from lenskit.training import TrainingOptions

clicks, batch, *options = sys.argv[1:]
rate, decay, budget_seconds, directory = options or (0.01, 0.01, 0, None)
dataset = from_interactions_df(pd.read_csv(clicks, usecols=["user_id", "item_id"]))
scorer = FlexMFImplicitScorer(
    preset="lightgcn",
    embedding_size=64,
    batch_size=int(batch),
    learning_rate=float(rate),
    regularization=float(decay),
)
trainer = scorer.create_trainer(dataset, TrainingOptions(device="cpu", rng=0))
times = []
while sum(times) < float(budget_seconds) if directory else len(times) < 4:
    start_time = time.perf_counter()
    trainer.train_epoch()
    times.append(time.perf_counter() - start_time)
    if directory:
        with torch.no_grad():
            trainer.model.update_convolution(trainer.data.ui_matrix, trainer.data.iu_matrix)
        sides = (trainer.model.u_layers, dataset.users), (trainer.model.i_layers, dataset.items)
        embeddings = (layers.mean(0).numpy()[np.argsort(ids.ids())] for layers, ids in sides)
        np.savez(f"{directory}/{len(times)}.npz", *embeddings)
print(json.dumps({"epoch": statistics.median(times[1:] or times), "times": times}))
