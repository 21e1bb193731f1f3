"""The baselines that a model has to beat. Each is a linear ranker with fixed weights."""

from recns.config.inference import NEXT_CLICK, RequestType
from recns.config.summary import EMBEDDING_BASELINE
from recns.data.timeline import Timeline
from recns.ranking.ranker import Ranker
from recns.retrieval.item_statistics import HALF_LIVES

POPULAR, IS_REPEAT = "trending.positives[inf]", "repeats.is_repeat"
NEIGHBORS, TRANSITIONS = "neighbours.cosine_positives", "transitions.after_recent"
DOT_PRODUCT_RANKER = Ranker.from_linear({"dot product.dot": 1, "user count.users": 1})


def build_baselines(
    timeline: Timeline, allows_repeats: bool, without: tuple[str, ...] = ()
) -> dict[str, list[Ranker]]:
    """Return the variants of each baseline, except those that need a retriever in `without`."""
    trend = _get_trend_feature(timeline)
    baselines: dict[str, list[dict[str, float]]] = {"popular": [{POPULAR: 1}]}
    if timeline.kind == "clock":
        baselines["trending"] = [{f"trending.positives[{h}]": 1} for h in HALF_LIVES if h != "inf"]
    if timeline.kind == "order":
        baselines["what follows"] = [{TRANSITIONS: 1, POPULAR: 0.001}]
    baselines["item neighbours"] = [{NEIGHBORS: 1, trend: power} for power in (0.001, 0.5, 1)]
    baselines[EMBEDDING_BASELINE] = [{"vectors.dot": 1, trend: 0.001}]
    if allows_repeats and "repeats" not in without:
        for variants in baselines.values():
            variants += [variant | {IS_REPEAT: -1000} for variant in variants]
    if allows_repeats:
        counts = "short_term_count", "long_term_count", "visits"
        baselines["again"] = [{IS_REPEAT: 10, f"repeats.{name}": 1, trend: 0.1} for name in counts]
    return {
        name: list(map(Ranker.from_linear, variants))
        for name, variants in baselines.items()
        if not any(feature.partition(".")[0] in without for feature in variants[0])
    }


def build_cold_start_ranker(timeline: Timeline) -> Ranker:
    """Trending items, for logs with too few cold-start users to learn from."""
    return Ranker.from_linear({_get_trend_feature(timeline): 1})


def build_fallback_ranker(timeline: Timeline) -> Ranker:
    """A fixed blend, for logs with too few users to learn from."""
    weights = {"vectors.cosine": 2, NEIGHBORS: 0.5, "repeats.long_term_count": 0.5}
    return Ranker.from_linear(weights | {TRANSITIONS: 0.25, _get_trend_feature(timeline): 0.25})


def _get_trend_feature(timeline: Timeline) -> str:
    return "trending.positives[1/2]" if timeline.kind == "clock" else POPULAR


def build_request_baselines(request_type: RequestType) -> dict[str, list[Ranker]]:
    """Return the variants of each baseline for next-click or basket requests."""
    if request_type == NEXT_CLICK:
        retriever, name, own = "session", "transitions", "session.own_count[2]"
        signals = [f"session.root[{each}]" for each in ("after_last", "after_recent")]
    else:
        retriever, name, own = "basket", "bought together", "repeats.long_term_count"
        signals = [f"basket.root[{each}]" for each in ("together", "together_short_term")]
    trends = [f"{retriever}.count[{half_life}]" for half_life in ("1/21", "1/2", "4")]
    baselines: dict[str, list[dict[str, float]]] = {
        "trending": [{trend: 1} for trend in trends],
        "again": [{own: 1, trends[1]: 0.01}],
        name: [
            {signal: 1, own: weight, trends[1]: 0.005}
            for signal in signals
            for weight in (0, 0.03, 0.1, 0.3)
        ],
    }
    return {key: list(map(Ranker.from_linear, variants)) for key, variants in baselines.items()}
