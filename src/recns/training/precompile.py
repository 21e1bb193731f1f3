"""Compiles the retrievers' and the ranker's kernels in a subprocess, while a first run trains.

Numba compiles one kernel at a time in a process. The subprocess leaves its work in the cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from recns.config.settings import Settings
from recns.config.splits import DAY
from recns.data.histories import sort_by_user
from recns.data.simulate import simulate_products, simulate_shop
from recns.data.timeline import Timeline
from recns.evaluation.requests import build_request_examples
from recns.io.item_reader import read_items
from recns.kernels import get_thread_count
from recns.kernels.caching import needs_compilation
from recns.ranking.pipeline import Pipeline
from recns.ranking.ranker import forward
from recns.retrieval.embedding import EmbeddingRetriever
from recns.retrieval.query import Query
from recns.retrieval.registry import fit_retrievers
from recns.retrieval.training_data import TrainingContext, TrainingData
from recns.training.ranker_trainer import RankerTrainer
from recns.training.request_trainer import REQUEST_COUNTS


@contextmanager
def precompile_in_background() -> Iterator[None]:
    if get_thread_count() == 1 or not needs_compilation(forward):
        yield
        return
    command, null = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=null, stdout=null, stderr=null) as process:
        try:
            yield
        finally:
            process.kill()


def compile_kernels() -> None:
    """Run everything but the training of embeddings on a tiny simulated log."""
    events = sort_by_user(simulate_shop(shoppers=150, days=70))
    items = read_items(simulate_products()).reindex(events.item_ids)
    timeline = Timeline.from_events(events)
    data = TrainingData.from_events(events, timeline, items)
    settings = Settings(second_stage=True, without=("sequences",))
    tables = (np.ones((len(ids), 4), "f") for ids in (events.user_ids, items.ids, items.ids))
    context = TrainingContext(settings, retrievers={"vectors": EmbeddingRetriever(*tables)})
    retrievers, trainer = fit_retrievers(data, context), RankerTrainer(settings, timeline, True)
    trainer.add_cutoff(data, Pipeline(retrievers), events, events, len(data.histories))
    limits = dict.fromkeys(REQUEST_COUNTS, 9)
    cutoff = timeline._replace(now=timeline.now - 30 * DAY)
    build_request_examples(Pipeline(retrievers), events, cutoff, limits, 150)
    query = Query(data.histories, np.ones(len(items), bool), k=3, diversity=1)
    Pipeline(retrievers, trainer.fit("", [])[0]).recommend(query)


if __name__ == "__main__":
    compile_kernels()
