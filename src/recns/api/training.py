"""Training, tuning, backtesting and comparing."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recns.api.model import Model
from recns.api.reading import to_events, to_item_table
from recns.config.experiments import BACKTEST_METRIC, BACKTEST_WINDOWS, COMPARE_SEEDS, TUNE_MINUTES
from recns.config.metrics import Metric
from recns.config.presets import get_explicit_keys, resolve_settings
from recns.config.splits import VALIDATION_FRACTION
from recns.data.events import Events
from recns.errors import RecnsError
from recns.io import PathLike
from recns.model.update_validation import record_training_log
from recns.nn.components import CustomComponents
from recns.nn.encoders import Encoder
from recns.nn.hardware.runtime import configure_process
from recns.nn.hardware.workers import SINGLE_PROCESS, ProcessGroup
from recns.nn.samplers import Sampler
from recns.nn.training.checkpoints import Checkpoints, compute_fingerprint
from recns.nn.training.loop import Runtime
from recns.online.locations import NO_STORE, check_items, open_event_store
from recns.training.fit import fit_model
from recns.training.validation import ValidationData

if TYPE_CHECKING:
    from recns.experiments.backtest_results import Backtest
    from recns.experiments.results import Comparison

logger = logging.getLogger(__name__)


def fit(
    log: Any,
    *,
    items: Any = None,
    events: PathLike | None = None,
    items_written: float | None = None,
    valid: Any = VALIDATION_FRACTION,
    config: PathLike | None = None,
    threads: int | None = None,
    device: str | None = None,
    distributed: bool = False,
    checkpoints: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Train a model on a log, or on anything that `read` takes.

    `items` is a table of titles and attributes. Settings are chosen on `valid`: a fraction of the
    log, which is learned afterwards; a second log, which never is; or None, for no search and no
    report. Other keywords are settings (docs/settings.md), such as `preset="paper"` or
    `sampler={"alpha": 0.3}`. `sampler` and `encoder` also take a name, or an object of your own.

    `events` is a server's event store, whose events are also learned. Its item changes override
    `items`, unless they came before `items_written`, in Unix seconds. For a file, that is
    its modification time by default.

    With a `checkpoints` directory, repeating an interrupted call continues it. `resume` then
    refuses a directory that holds only the checkpoints of other calls.

    `device` is "cpu", "cuda" or "cuda:N", and by default a GPU if there is one. With `distributed`,
    the processes that torchrun started train one model together (docs/scaling.md).
    """
    custom = CustomComponents.pop_from(settings)
    resolved = resolve_settings(settings, config)
    table = to_item_table(items, (log := to_events(log)).item_ids)
    valid, snapshot, fingerprint = _to_validation_data(valid, log), None, ""
    untimed_log = log if log.timestamps is None or log.is_ordered else None
    events = None if events == NO_STORE else events
    if resume and checkpoints is None:
        raise RecnsError("resume=True needs the checkpoint directory. Pass it as checkpoints=.")
    if events is not None and distributed:  # the workers would read it at different positions
        logger.warning("The event store is left for the next update.")
    elif events is not None:
        from recns.online.cursors import StoreSnapshot
        from recns.online.training_input import read_training_input

        if items_written is None and isinstance(items, str | Path) and os.path.isfile(items):
            items_written = Path(items).stat().st_mtime
        with open_event_store(events) as store:
            check_items(store, log)
            snapshot = StoreSnapshot.from_store(store, {}, checkpoints, resume)
            log, table = read_training_input(snapshot, log, table, items_written or 0)
    if checkpoints or distributed:
        fingerprint = compute_fingerprint(log, valid, resolved, *custom.get_fingerprint_inputs())
    rank = int(os.environ.get("LOCAL_RANK", 0)) if distributed else None
    # Device memory, roughly: the graph, the negative pools and several copies of the embeddings.
    node_count = len(log.user_ids) + len(log.item_ids)
    required_bytes = 100 * len(log) + 32 * node_count * resolved.encoder.dimensions
    with configure_process(
        threads, device, custom, gpu_index=rank, required_bytes=required_bytes
    ) as selected:
        group = ProcessGroup.join(selected, fingerprint) if distributed else SINGLE_PROCESS
        saver = None
        if checkpoints and group.is_leader:
            saver = Checkpoints(checkpoints, fingerprint, resume)
        runtime = Runtime(custom, saver, progress, selected, group)
        state = fit_model(log, table, valid, resolved, runtime)
    state = record_training_log(state, untimed_log) if untimed_log else state
    return Model(snapshot.attach_to(state) if snapshot else state)


def tune(
    log: Any,
    *,
    minutes: float = TUNE_MINUTES,
    items: Any = None,
    valid: Any = VALIDATION_FRACTION,
    study: PathLike | None = None,
    config: PathLike | None = None,
    threads: int | None = None,
    device: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Search further than `fit` does, for about `minutes`, then train with the best settings.

    Settings that you give stay fixed. With a `study` directory, a later call continues the search.
    """
    from recns.training import tuning

    custom = CustomComponents.pop_from(settings)
    with configure_process(threads, device, custom) as selected:
        log, runtime = to_events(log), Runtime(custom, None, progress, selected)
        table, valid = to_item_table(items, log.item_ids), _to_validation_data(valid, log)
        return Model(tuning.tune(log, table, valid, settings, config, minutes, study, runtime))


def backtest(
    log: Any,
    *,
    windows: int = BACKTEST_WINDOWS,
    items: Any = None,
    valid: Any = VALIDATION_FRACTION,
    config: PathLike | None = None,
    threads: int | None = None,
    device: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> "Backtest":
    """Train up to each of the log's last `windows` horizons, and score the model on that horizon.

    It is compared with the baselines, by `metric` if you give one. Other keywords are `fit`'s.
    """
    from recns.experiments import backtest as backtesting

    custom = CustomComponents.pop_from(settings)
    resolved, log = resolve_settings(settings, config), to_events(log)
    table = to_item_table(items, log.item_ids)
    has_metric = "metric" in get_explicit_keys(settings, config)
    metric = Metric.parse(resolved.metric if has_metric else BACKTEST_METRIC)
    with configure_process(threads, device, custom) as selected:
        runtime, valid = Runtime(custom, None, progress, selected), _to_validation_data(valid, log)
        return backtesting.backtest(log, table, windows, metric, valid, resolved, runtime)


def compare(
    log: Any,
    *,
    test: Any = None,
    samplers: Sequence[str | Sampler] | None = None,
    encoders: Sequence[str | Encoder] | None = None,
    seeds: int = COMPARE_SEEDS,
    ablation: bool = False,
    valid: Any = VALIDATION_FRACTION,
    cache: PathLike | None = None,
    config: PathLike | None = None,
    threads: int | None = None,
    device: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> "Comparison":
    """Train samplers x encoders x seeds on one split, beside the baselines.

    Without `test`, a fifth of the log is held out. With a `cache` directory, finished runs survive
    an interruption. `ablation` runs the paper's own experiments in place of the samplers.
    """
    from recns.experiments import comparison, grid

    cells = grid.build_cells(samplers, encoders, ablation, settings, config)
    log, test = to_events(log), None if test is None else to_events(test)
    with configure_process(threads, device, *(cell.parts for cell in cells)) as selected:
        runtime = Runtime(progress=progress, device=selected)
        valid = _to_validation_data(valid, log)
        return comparison.compare(log, test, valid, cells, seeds, cache, runtime)


def _to_validation_data(valid: Any, log: Events) -> ValidationData:
    if valid is None or (isinstance(valid, str) and valid == "none"):
        return None
    return float(valid) if isinstance(valid, int | float) else to_events(valid, log.read_options)
