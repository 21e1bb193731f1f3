"""Replays the events after a cutoff as next-click and basket requests."""

from dataclasses import replace

from recns.config.inference import RequestType
from recns.data.events import Events
from recns.data.influence import get_anonymous_limit, limit_influence
from recns.data.timeline import Timeline
from recns.ranking.examples import RankingExamples
from recns.ranking.pipeline import Pipeline
from recns.ranking.request_sampling import RequestSampler
from recns.retrieval.groups import GroupRetriever


def build_request_examples(
    pipeline: Pipeline,
    events: Events,
    cutoff: Timeline,
    limits: dict[RequestType, int],
    user_count: int,
    seed: int = 0,
) -> dict[RequestType, RankingExamples]:
    """`events` are all visitors' up to the end of the replay. `pipeline` was fitted to the cutoff.

    It observes the later events as a server does, and each request sees those before its time.
    """
    limits = {name: limit for name, limit in limits.items() if pipeline.can_answer(name)}
    if not limits or events.timestamps is None:
        return {}
    is_later = events.timestamps > cutoff.now
    timeline = cutoff._replace(now=max(cutoff.now, events.timestamps.max()))
    later = events.select(is_later)
    later = later.select(events.timestamps[is_later].argsort(kind="stable"))
    later = limit_influence(later, timeline, get_anonymous_limit(events.select(~is_later), cutoff))
    retrievers = {
        name: retriever.copy_index().observe(later, timeline)
        if isinstance(retriever, GroupRetriever)
        else retriever
        for name, retriever in pipeline.retrievers.items()
    }
    pipeline, sampler = (
        replace(pipeline, retrievers=retrievers),
        RequestSampler(events, cutoff, user_count, seed),
    )
    return {
        name: RankingExamples.from_query(pipeline, *sample)
        for name, limit in limits.items()
        if (sample := sampler.sample(name, limit))
    }
