"""The training loop: epochs, validation, early stopping and checkpoints."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from recns.config.settings import Settings
from recns.config.summary import Epoch
from recns.data.interactions import InteractionMatrix
from recns.errors import RecnsError
from recns.io.archive import Arrays, add_prefix, strip_prefix
from recns.kernels import Floats
from recns.nn.components import CustomComponents
from recns.nn.hardware.devices import CPU
from recns.nn.hardware.workers import SINGLE_PROCESS, ProcessGroup
from recns.nn.training.checkpoints import Checkpoints, compute_fingerprint
from recns.nn.training.trainer import Trainer
from recns.progress import show_progress

logger = logging.getLogger(__name__)

VALIDATION_COUNT = 10
"""The approximate number of validations in a run."""
Validate = Callable[[Floats, Floats], float]


class DivergedError(RecnsError):
    """The loss or the embeddings are no longer finite."""


@dataclass
class TrainedRun:
    """The state of a run. `arrays` is of its best validated epoch, or else of its last."""

    history: list[Epoch] = field(default_factory=list)
    arrays: Arrays = field(default_factory=dict)
    fallback_users: int = 0
    finished: bool = False

    @property
    def validated_epochs(self) -> list[Epoch]:
        return [epoch for epoch in self.history if epoch.score is not None]

    @property
    def best_epoch(self) -> Epoch:
        """Ties, which a small validation set often gives, go to the later epoch."""
        epochs = self.validated_epochs[::-1] or self.history[-1:]
        return max(epochs, key=lambda epoch: epoch.score or 0)

    @property
    def score(self) -> float:
        return self.best_epoch.score or 0

    @property
    def embeddings(self) -> tuple[Floats, Floats]:
        return self.arrays["users"], self.arrays["items"]

    @property
    def seconds(self) -> float:
        """The training time up to the best epoch, excluding validation."""
        epochs = self.history[: self.best_epoch.epoch]
        return sum(epoch.seconds["sampling"] + epoch.seconds["training"] for epoch in epochs)


@dataclass(frozen=True)
class Runtime:
    """The execution context that all runs of one job share."""

    components: CustomComponents = field(default_factory=CustomComponents)
    checkpoints: Checkpoints | None = None
    """None on every worker except the leader."""
    progress: bool = False
    device: torch.device = CPU
    process_group: ProcessGroup = SINGLE_PROCESS

    def create_trainer(self, feedback: InteractionMatrix, settings: Settings) -> Trainer:
        return Trainer(feedback, settings, self.components, self.device, self.process_group)

    def train(
        self,
        title: str,
        feedback: InteractionMatrix,
        settings: Settings,
        validate: Validate | None = None,
        start: Callable[[Trainer], None] | None = None,
    ) -> TrainedRun:
        """Train one model. `start` may initialize its parameters."""
        run_id = compute_fingerprint(settings, validate is None, start and title)
        run, state = self._load_checkpoint(run_id)
        if run.finished:
            return run
        trainer = self.create_trainer(feedback, settings)
        if state:
            trainer.load_state(state)
        elif start is not None:
            start(trainer)
        del state

        last_epoch = min(settings.epochs, settings.stop_at or settings.epochs)
        is_visible = self.progress and self.process_group.is_leader
        with show_progress(title, last_epoch, is_visible) as set_progress:
            while not run.finished:
                set_progress(len(run.history))
                _train_epoch(trainer, run, last_epoch, validate)
                self._save_checkpoint(run_id, trainer, run)
        return run

    def _load_checkpoint(self, run_id: str) -> tuple[TrainedRun, Arrays]:
        document, arrays = (self.checkpoints and self.checkpoints.load(run_id)) or ({}, {})
        document = self.process_group.broadcast_json(document)
        arrays = self.process_group.broadcast_arrays(arrays)
        history = [Epoch(**epoch) for epoch in document.pop("history", [])]
        run = TrainedRun(history, strip_prefix(arrays, "best/"), **document)
        return run, strip_prefix(arrays, "state/")

    def _save_checkpoint(self, run_id: str, trainer: Trainer, run: TrainedRun) -> None:
        if not self.process_group.broadcast_json(self.checkpoints and self.checkpoints.is_due()):
            return
        start_time, arrays = time.monotonic(), add_prefix(run.arrays, "best/")
        if not run.finished:
            arrays |= add_prefix(trainer.get_state(), "state/")
        if self.checkpoints is not None:
            history = [dict(epoch) for epoch in run.history]
            status = {"fallback_users": run.fallback_users, "finished": run.finished}
            self.checkpoints.save(run_id, {"history": history, **status}, arrays, start_time)


def _train_epoch(
    trainer: Trainer, run: TrainedRun, last_epoch: int, validate: Validate | None
) -> None:
    """Train the next epoch, validate it if that is due, and record it in `run`."""
    settings, workers, number = trainer.settings, trainer.workers, len(run.history) + 1
    times = [time.perf_counter()]
    trainer.start_epoch(number - 1)
    times.append(time.perf_counter())
    loss = trainer.run_epoch(number - 1)
    times.append(time.perf_counter())

    interval = math.ceil(last_epoch / VALIDATION_COUNT) if settings.patience else last_epoch
    validate = validate if (last_epoch - number) % interval == 0 else None
    embeddings = trainer.compute_embeddings() if validate or number == last_epoch else ()
    # The squared norms must be finite too, or scores would overflow.
    tables = trainer.table.detach(), *map(torch.from_numpy, embeddings)
    norms = [float(torch.dot(table.ravel(), table.ravel())) for table in tables]
    if not workers.all_reduce(torch.tensor([loss, *norms], dtype=torch.float64)).isfinite().all():
        raise DivergedError(
            f"Training diverged in epoch {number}. Lower the learning rate, for example with "
            f"--set learning_rate={settings.learning_rate / 10:.3g}."
        )
    # Only the leader validates, so that the workers agree on early stopping.
    score = validate(*embeddings) if validate and workers.is_leader else None
    score = workers.broadcast_json(score)
    times.append(time.perf_counter())

    durations = zip(("sampling", "training", "evaluation"), np.diff(times).tolist(), strict=True)
    epoch = Epoch(epoch=number, loss=loss, score=score, seconds=dict(durations))
    logger.debug("%s", epoch)
    run.history.append(epoch)
    run.fallback_users = trainer.sampler.fallback_users
    if embeddings and run.best_epoch is epoch:
        parameters = add_prefix(trainer.parameter_arrays(), "parameters/")
        run.arrays = {"users": embeddings[0], "items": embeddings[1], **parameters}
    stale_count = sum(check.epoch > run.best_epoch.epoch for check in run.validated_epochs)
    run.finished = number == last_epoch or 0 < settings.patience <= stale_count
