"""Every retriever by name, and fitting those that the settings enable."""

from collections.abc import Mapping
from dataclasses import replace

from recns.config.settings import Settings
from recns.errors import RecnsError, format_values
from recns.io.archive import Arrays
from recns.limits import release_memory
from recns.retrieval.base import Retriever
from recns.retrieval.basket import BasketRetriever
from recns.retrieval.content import ContentRetriever
from recns.retrieval.embedding import DotProductRetriever, EmbeddingRetriever
from recns.retrieval.exposure import ExposureKNNRetriever, ExposureTransitionRetriever
from recns.retrieval.item_knn import ItemKNNRetriever
from recns.retrieval.legacy import LegacyRetriever
from recns.retrieval.next_item import NextItemRetriever
from recns.retrieval.popularity import PopularityRetriever, UserCountRetriever
from recns.retrieval.repeats import RepeatRetriever
from recns.retrieval.session import SessionRetriever
from recns.retrieval.training_data import TrainingContext, TrainingData
from recns.retrieval.transitions import TransitionRetriever

RETRIEVERS: dict[str, type[Retriever]] = {
    # These two need the most memory to count, so they come before the other counted ones.
    "shown neighbours": ExposureKNNRetriever,
    "shown transitions": ExposureTransitionRetriever,
    "vectors": EmbeddingRetriever,
    "sequences": NextItemRetriever,
    "neighbours": ItemKNNRetriever,
    "transitions": TransitionRetriever,
    "trending": PopularityRetriever,
    "repeats": RepeatRetriever,
    "content": ContentRetriever,
    "session": SessionRetriever,
    "basket": BasketRetriever,
    "dot product": DotProductRetriever,
    "user count": UserCountRetriever,
    "legacy": LegacyRetriever,
}
Retrievers = dict[str, Retriever]


def get_enabled_names(settings: Settings) -> list[str]:
    """`vectors` is fitted even if it is in `without`, since similar items and export need it."""
    names = [name for name, retriever in RETRIEVERS.items() if retriever.is_enabled(settings)]
    optional = [name for name in names if name != "trending"]
    if unknown := set(settings.without) - set(optional):
        raise RecnsError(
            f"Bad setting 'without': {format_values(unknown)} cannot be left out. "
            f"Choose from {format_values(optional, 20)}."
        )
    return [name for name in names if name == "vectors" or name not in settings.without]


def fit_retrievers(
    data: TrainingData, context: TrainingContext, previous: Mapping[str, Arrays] | None = None
) -> Retrievers:
    """Fit the enabled retrievers that `context.retrievers` lacks, from `previous` parameters."""
    names, fitted = get_enabled_names(context.settings), dict(context.retrievers)
    for is_learned in (True, False):
        data = replace(data, histories=replace(data.histories))  # a copy, whose caches are freed
        for name in names:
            if name not in fitted and RETRIEVERS[name].is_learned == is_learned:
                release_memory()
                own = replace(context, previous=(previous or {}).get(name, {}), retrievers=fitted)
                fitted[name] = RETRIEVERS[name].fit(data, own)
    return {name: fitted[name] for name in RETRIEVERS if fitted.get(name) is not None}


def update_item_data(retrievers: Retrievers, data: TrainingData, settings: Settings) -> Retrievers:
    names = {*retrievers, *get_enabled_names(settings)}
    updated = {name: RETRIEVERS[name].update_items(retrievers.get(name), data) for name in names}
    return {name: retriever for name in RETRIEVERS if (retriever := updated.get(name))}


def is_declared(feature: str) -> bool:
    """Return whether `retriever.feature` is a feature that its retriever declares."""
    name, _, feature = feature.partition(".")
    return name in RETRIEVERS and RETRIEVERS[name].get_feature_group(feature) is not None
