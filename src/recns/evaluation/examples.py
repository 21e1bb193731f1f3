"""Scores rankers on labelled examples, without computing any feature again."""

from typing import Any

import numpy as np

from recns.config.metrics import Metric
from recns.config.summary import EMBEDDING_BASELINE, BaselineScore
from recns.evaluation.metrics import RANKING_METRICS, compute_auc
from recns.evaluation.significance import compute_margin_of_error
from recns.kernels import Floats
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, select_top_k, sort_heaps
from recns.ranking.examples import ExampleBatch, RankingExamples
from recns.ranking.ranker import Ranker, RankerHeads

BASELINE_EXAMPLES = 2000


def evaluate_examples(examples: RankingExamples, heads: RankerHeads, metric: Metric) -> Floats:
    """Return the metric of every query. `auc` is for examples whose candidates were all shown."""

    def evaluate_batch(batch: ExampleBatch) -> Floats:
        items, count, size = batch.candidates, len(batch.relevant_counts), len(batch.labels)
        scores = heads.score(batch.features, items, batch.is_cold_start, metric.kind == "auc")
        if metric.kind == "auc":
            return compute_auc(items.row_indices, scores, batch.labels, count)
        pairs = RaggedArray(items.offsets, np.arange(size, dtype=np.int32))
        top_k = TopKFilter(np.ones(size, bool), RaggedArray.empty(count), min(metric.k, size))
        top, _ = sort_heaps(select_top_k(pairs, scores, top_k))
        hits = batch.labels[top] & (top >= 0)
        return RANKING_METRICS[metric.kind](hits, batch.relevant_counts, metric.k)

    misses = np.zeros(examples.query_count - len(examples))
    return np.concatenate([*map(evaluate_batch, examples.batches), misses])


def choose_baselines(
    variants: dict[str, list[Ranker]], examples: RankingExamples, metric: Metric
) -> dict[str, Ranker]:
    """Return each baseline's best variant on the latest examples."""
    latest = examples.take_latest(BASELINE_EXAMPLES)

    def score_variant(ranker: Ranker) -> float:
        return evaluate_examples(latest, RankerHeads.from_ranker(ranker), metric).sum()

    return {name: max(v, key=score_variant) if v[1:] else v[0] for name, v in variants.items()}


def compare_with_baselines(
    examples: RankingExamples, metric: Metric, heads: RankerHeads, baselines: dict[str, Ranker]
) -> dict[str, Any]:
    """Return the scores and margins of error of a `Validation`."""
    values, scores = evaluate_examples(examples, heads, metric), {}
    for name, ranker in baselines.items():
        others = evaluate_examples(examples, RankerHeads.from_ranker(ranker), metric)
        margin = compute_margin_of_error(values - others)
        scores[name] = BaselineScore(score=float(others.mean()), interval=margin)
    return {
        "users": examples.query_count,
        "score": float(values.mean()),
        "interval": compute_margin_of_error(values),
        "rules": scores,
        "vectors_score": scores[EMBEDDING_BASELINE].score if EMBEDDING_BASELINE in scores else None,
        "popularity_score": scores["popular"].score if "popular" in scores else None,
    }
