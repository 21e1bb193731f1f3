"""Collects the ranker's examples at each cutoff, fits its heads, and scores the baselines."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from recns.config.inference import Exclude
from recns.config.metrics import Metric
from recns.config.settings import Settings
from recns.config.summary import Trial, Validation
from recns.data.events import ANONYMOUS_USER, IMPRESSION_ONLY, Events
from recns.data.timeline import Timeline
from recns.evaluation.examples import choose_baselines, compare_with_baselines, evaluate_examples
from recns.kernels.parallel import run_concurrently
from recns.kernels.ragged import RaggedArray, build_pair_matrix
from recns.ranking.baselines import build_baselines, build_cold_start_ranker, build_fallback_ranker
from recns.ranking.examples import RankingExamples
from recns.ranking.optimization import fit_ranker
from recns.ranking.pipeline import Pipeline
from recns.ranking.ranker import Ranker, RankerHeads
from recns.retrieval.query import Query
from recns.retrieval.training_data import TrainingData

MIN_EXAMPLES, MIN_COLD_START_EXAMPLES, MIN_TEST_USERS = 30, 300, 20


class RankerDataset(NamedTuple):
    """Examples for the default head, and for the impression head."""

    lists: RankingExamples = RankingExamples()
    impressions: RankingExamples = RankingExamples()

    def concatenate(self, other: "RankerDataset") -> "RankerDataset":
        return RankerDataset(self.lists + other.lists, self.impressions + other.impressions)


@dataclass
class RankerTrainer:
    settings: Settings
    timeline: Timeline
    allows_repeats: bool
    train: RankerDataset = field(default_factory=RankerDataset)
    test: RankerDataset = field(default_factory=RankerDataset)

    def add_cutoff(
        self, data: TrainingData, pipeline: Pipeline, train: Events, test: Events, max_users: int
    ) -> None:
        if len(train):
            dataset = self.build_dataset(data, pipeline, train, max_users)
            self.train = self.train.concatenate(dataset)
        if len(test):
            self.test = self.build_dataset(data, pipeline, test, max_users)

    def build_dataset(
        self, data: TrainingData, pipeline: Pipeline, future: Events, max_users: int
    ) -> RankerDataset:
        """The pipeline knows only `data`, and `future` gives only the labels."""
        future, item_count = future.select(future.users != ANONYMOUS_USER), len(data.items)
        shape, clicked = (len(data.histories), item_count), future.clicked
        relevant = build_pair_matrix(future.users[clicked], future.items[clicked], shape)
        rng = np.random.default_rng(self.settings.seed)
        active = np.diff(relevant.indptr).nonzero()[0]
        users = np.sort(rng.permutation(active)[:max_users]).astype(np.int32)
        allowed, relevant = data.catalogue, relevant[users]
        k = min(max(1, Metric.parse(self.settings.metric).k), item_count)
        exclude: Exclude = "nothing" if self.allows_repeats else "clicked"
        query = Query(data.histories.take(users), allowed, exclude, k)
        lists = RankingExamples.from_query(pipeline, query, relevant)
        if IMPRESSION_ONLY not in future.outcomes:
            return RankerDataset(lists)

        future = future.select(allowed[future.items] & (future.outcomes >= IMPRESSION_ONLY))
        exposed = build_pair_matrix(future.users, future.items, shape)[users]
        clicks = np.diff((exposed * relevant).indptr)
        rows = np.flatnonzero((clicks > 0) & (clicks < np.diff(exposed.indptr))).astype(np.int32)
        query, items = query.take(rows), RaggedArray.from_csr(exposed[rows])
        impressions = RankingExamples.from_query(pipeline, query, relevant[rows], items)
        return RankerDataset(lists, impressions)

    def fit(
        self, test_name: str | None, trials: list[Trial]
    ) -> tuple[RankerHeads, dict[str, Ranker], Validation | None]:
        """Return the heads of all examples, the baselines and, given a `test_name`, the report."""
        metric, datasets = Metric.parse(self.settings.metric), [self.train.concatenate(self.test)]
        test = self.test.lists if metric.k else self.test.impressions
        has_report = test_name is not None and test.query_count >= MIN_TEST_USERS
        if has_report or len(self.test.impressions) >= MIN_TEST_USERS:
            datasets.append(self.train)  # the heads that are tested have not seen the test examples
        jobs = (partial(self._fit_head, examples) for dataset in datasets for examples in dataset)
        rankers, baselines = run_concurrently(*jobs), self._choose_baselines(metric)
        heads = list(map(self._assemble_heads, datasets, rankers[::2], rankers[1::2]))
        if len(self.test.impressions) >= MIN_TEST_USERS and self._is_impression_head_worse(
            heads[1]
        ):
            heads = [each._replace(impression=each.default) for each in heads]
        if not has_report:
            return heads[0], baselines, None
        report = compare_with_baselines(test, metric, heads[1], baselines)
        return heads[0], baselines, Validation(split=str(test_name), trials=trials, **report)

    def _fit_head(self, examples: RankingExamples) -> Ranker | None:
        return fit_ranker(examples, self.settings.seed) if len(examples) >= MIN_EXAMPLES else None

    def _assemble_heads(
        self, dataset: RankerDataset, default: Ranker | None, impression: Ranker | None
    ) -> RankerHeads:
        default = cold_start = default or build_fallback_ranker(self.timeline)
        if sum(b.is_cold_start.sum() for b in dataset.lists.batches) < MIN_COLD_START_EXAMPLES:
            cold_start = build_cold_start_ranker(self.timeline)
        return RankerHeads(default, cold_start, impression or default)

    def _choose_baselines(self, metric: Metric) -> dict[str, Ranker]:
        variants = build_baselines(self.timeline, self.allows_repeats, self.settings.without)
        return choose_baselines(
            variants, self.train.lists, metric if metric.k else Metric("ndcg", 10)
        )

    def _is_impression_head_worse(self, held_out: RankerHeads) -> bool:
        """Compare the AUC of heads that have not seen the test examples."""
        main, auc = RankerHeads.from_ranker(held_out.default), Metric.parse("auc")
        own, other = (evaluate_examples(self.test.impressions, h, auc) for h in (held_out, main))
        return bool(np.nansum(own) < np.nansum(other))
