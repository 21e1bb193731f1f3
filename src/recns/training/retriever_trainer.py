"""Fits the retrievers on successive states of a log, warm-starting the learned ones."""

import math
from dataclasses import dataclass, field

from recns.config.settings import Settings
from recns.config.summary import Summary, Validation
from recns.io.archive import Arrays
from recns.nn.training.loop import Runtime, TrainedRun
from recns.retrieval.embedding import EmbeddingRetriever
from recns.retrieval.registry import Retrievers, fit_retrievers
from recns.retrieval.training_data import TrainingContext, TrainingData

CUTOFF_EPOCHS, FINAL_EPOCHS = 1 / 12, 1 / 4
"""The length of a warm-started run at a later cutoff, and on all events, relative to the first."""


@dataclass
class RetrieverTrainer:
    settings: Settings
    runtime: Runtime
    parameters: dict[str, Arrays] = field(default_factory=dict)
    """Each retriever's, from the previous fit."""
    first_run: TrainedRun | None = None

    def fit(
        self,
        data: TrainingData,
        title: str,
        epoch_fraction: float = 1,
        epochs: int | None = None,
        fitted: Retrievers | None = None,
    ) -> Retrievers:
        """The first fit is a whole run. Later ones last `epochs`, or else a fraction of it."""
        settings = self.settings
        if self.parameters:
            epochs = math.ceil(settings.epoch_count * epoch_fraction) if epochs is None else epochs
            settings = settings.with_overrides({"epochs": epochs, "stop_at": None})
        context = TrainingContext(settings, self.runtime, title, retrievers=fitted or {})
        retrievers = fit_retrievers(data, context, self.parameters)
        self.parameters = get_parameters(retrievers)
        runs = (each.run for each in retrievers.values() if isinstance(each, EmbeddingRetriever))
        self.first_run = self.first_run or next(runs)
        return retrievers

    def update_summary(
        self,
        summary: Summary,
        validation: Validation | None,
        requests: dict[str, Validation] | None = None,
    ) -> Summary:
        assert self.first_run is not None
        run = {"history": self.first_run.history, "fallback_users": self.first_run.fallback_users}
        return summary.model_copy(
            update=run | {"validation": validation, "requests": requests or {}}
        )


def get_parameters(retrievers: Retrievers) -> dict[str, Arrays]:
    """Return copies of the dictionaries, which a fit empties to free their arrays early."""
    return {name: dict(retriever.parameters) for name, retriever in retrievers.items()}
