"""Collects next-click and basket examples at each cutoff, and fits a ranker head for each type."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from recns.config.inference import BASKET, NEXT_CLICK, RequestType
from recns.config.summary import Validation
from recns.data.events import Events
from recns.data.ranker_splits import RankerSplit
from recns.evaluation.examples import choose_baselines, compare_with_baselines
from recns.evaluation.replay import REQUEST_METRIC
from recns.evaluation.requests import build_request_examples
from recns.kernels.parallel import run_concurrently
from recns.ranking.baselines import build_request_baselines
from recns.ranking.examples import RankingExamples
from recns.ranking.optimization import fit_ranker
from recns.ranking.pipeline import Pipeline
from recns.ranking.ranker import RankerHeads, RequestHead
from recns.retrieval.repeats import MIN_REPEAT_RATE

REQUEST_COUNTS: dict[RequestType, int] = {NEXT_CLICK: 6000, BASKET: 6000}
"""Over all the cutoffs."""
EPOCHS, MIN_EXAMPLES, MIN_TEST_REQUESTS = 5, 100, 20
Examples = dict[RequestType, RankingExamples]


@dataclass
class RequestTrainer:
    events: Events
    """Every visitor's, with no limit on their influence, as a request's history has none."""
    user_count: int
    split_count: int
    seed: int
    train: Examples = field(default_factory=lambda: defaultdict(RankingExamples))
    test: Examples = field(default_factory=lambda: defaultdict(RankingExamples))

    def add_cutoff(self, split: RankerSplit, pipeline: Pipeline) -> None:
        if self.events.timestamps is None or split.timeline.kind != "clock":
            return
        events = self.events.select(
            self.events.timestamps <= split.timeline.now + split.timeline.horizon
        )
        limits = {name: count // max(2, self.split_count) for name, count in REQUEST_COUNTS.items()}
        arguments = split.timeline, limits, self.user_count, self.seed
        for name, examples in build_request_examples(pipeline, events, *arguments).items():
            (self.test if split.test_mask.any() else self.train)[name] += examples

    def fit(
        self, test_name: str | None
    ) -> tuple[dict[RequestType, RequestHead], dict[str, Validation]]:
        """Return the heads of all examples and, given a `test_name`, the report of each."""
        datasets = {name: self.train[name] + self.test[name] for name in REQUEST_COUNTS}
        names = [name for name, examples in datasets.items() if len(examples) >= MIN_EXAMPLES]
        reported = [
            name
            for name in names
            if test_name and len(self.train[name]) >= MIN_EXAMPLES
            if self.test[name].query_count >= MIN_TEST_REQUESTS
        ]
        jobs = [*map(datasets.__getitem__, names), *map(self.train.__getitem__, reported)]
        rankers = run_concurrently(*(partial(fit_ranker, each, self.seed, EPOCHS) for each in jobs))
        heads, reports = {}, {}
        for name, ranker in zip(names, rankers, strict=False):
            variants = build_request_baselines(name)
            baselines = choose_baselines(variants, self.train[name], REQUEST_METRIC)
            if name in reported:  # the ranker in the report has not seen the test examples
                held_out = RankerHeads.from_ranker(rankers[len(names) + reported.index(name)])
                scores = compare_with_baselines(
                    self.test[name], REQUEST_METRIC, held_out, baselines
                )
                reports[str(name)] = report = Validation(split=str(test_name), trials=[], **scores)
                if report.verdict[0] == "worse":
                    ranker = baselines[report.verdict[1]]
            allows_repeats = bool(_get_repeat_fraction(datasets[name]) >= MIN_REPEAT_RATE)
            heads[name] = RequestHead(ranker, baselines, allows_repeats)
        return heads, reports


def _get_repeat_fraction(examples: RankingExamples) -> float:
    """Return the fraction of the relevant candidates that their visitor already had."""
    batches = [batch for batch in examples.batches if "repeats.is_repeat" in batch.feature_names]
    repeats = sum(
        (batch.features["repeats.is_repeat"][batch.labels] > 0).sum() for batch in batches
    )
    return float(repeats) / max(1, sum(batch.labels.sum() for batch in batches))
