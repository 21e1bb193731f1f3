"""Commands that train: train, backtest, tune and compare."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import recns
from recns.cli import flags
from recns.cli.flags import JsonFlag, LogPath, ReadFlags, TrainingFlags, expand_flag_groups
from recns.cli.launch import check_single_process, is_follower, is_worker
from recns.cli.output import print_json, print_line, print_table
from recns.cli.report import report_training
from recns.config.experiments import BACKTEST_WINDOWS, COMPARE_SEEDS, TUNE_MINUTES
from recns.errors import RecnsError
from recns.io import check_output, replace_atomically

logger = logging.getLogger(__name__)

REPORT_PATH = Path("recns-report.html")


@expand_flag_groups
def train_model(
    log: LogPath,
    out: flags.ModelOutput,
    training_flags: TrainingFlags,
    read_flags: ReadFlags,
    item_flags: flags.ItemFlags,
    events: flags.StoreLocation = None,
    force: flags.Force = False,
    resume: Annotated[bool, typer.Option("--resume", help="Resume from checkpoints.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a model on a log and its event store. Under torchrun, the workers train together."""
    from recns.data.histories import sort_by_user
    from recns.online.repository import ModelRepository
    from recns.training.precompile import precompile_in_background

    if not is_follower():
        check_output(out, [log, read_flags.shown, item_flags.items, *training_flags.input_files])
    keywords = training_flags.to_keywords(read_flags)
    repository = ModelRepository(out, events)
    log_events, store = repository.prepare_training_events(read_flags.read_log(log), force)
    keywords["items"] = item_flags.read_table(log_events.item_ids, read_flags.encoding)
    if log_events.timestamps is not None:  # or training would hold a second, sorted copy
        log_events = sort_by_user(log_events)
    if store is not None:
        items_written = item_flags.items and item_flags.get_written_time()
        keywords |= {"events": store, "items_written": items_written}
    if is_follower():
        recns.fit(log_events, distributed=True, **keywords)
        return
    with repository.lock(), _keep_checkpoints(out, "with --resume") as directory:
        keywords |= {"distributed": is_worker(), "checkpoints": directory, "resume": resume}
        with precompile_in_background():
            state = recns.fit(log_events, **keywords).state
            repository.publish(state)
    report_training(state, out, as_json)


@expand_flag_groups
def backtest_model(
    log: LogPath,
    training_flags: TrainingFlags,
    read_flags: ReadFlags,
    item_flags: flags.ItemFlags,
    windows: Annotated[int, typer.Option(help="How many horizons to score.")] = BACKTEST_WINDOWS,
    out: Annotated[Path | None, typer.Option(help="A report to write: .html or .csv.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score the model and the baselines on users' next interactions, in several windows."""
    from recns.experiments.backtest_results import check_report_path

    check_single_process("backtest")
    if out is not None:
        check_report_path(out)
        check_output(out, [log, read_flags.shown, item_flags.items, *training_flags.input_files])
    keywords = training_flags.to_keywords(read_flags)
    events = read_flags.read_log(log)
    keywords["items"] = item_flags.read_table(events.item_ids, read_flags.encoding)
    result = recns.backtest(events, windows=windows, **keywords)
    if as_json:
        rows = json.loads(result.to_frame().to_json(orient="records"))
        print_json({"verdict": result.verdict, "rows": rows})
    else:
        for title, table in result.format_tables().items():
            print(f"\n{title}")
            print_table(table)
        print(f"\n{result.verdict}")
    if out is not None:
        result.save(out)
        logger.info("Saved %s.", out)


@expand_flag_groups
def tune_model(
    log: LogPath,
    out: flags.ModelOutput,
    training_flags: TrainingFlags,
    read_flags: ReadFlags,
    item_flags: flags.ItemFlags,
    minutes: Annotated[float, typer.Option(help="The search time.")] = TUNE_MINUTES,
    force: flags.Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Search for better settings, then save the model, and the settings as MODEL.toml."""
    from recns.online.model_files import copy_owner
    from recns.online.repository import ModelRepository

    check_single_process("tune")
    config, study = Path(f"{out}.toml"), Path(f"{out}.study")
    for path in (out, config):
        check_output(path, [log, read_flags.shown, item_flags.items, *training_flags.input_files])
    keywords = training_flags.to_keywords(read_flags)
    repository = ModelRepository(out)
    events, _ = repository.prepare_training_events(read_flags.read_log(log), force)
    keywords["items"] = item_flags.read_table(events.item_ids, read_flags.encoding)
    with repository.lock():
        state = recns.tune(events, minutes=minutes, study=study, **keywords).state
        repository.publish(state)
    with replace_atomically(config) as temporary_path:
        temporary_path.write_text(state.settings.to_toml(), encoding="utf-8")
    copy_owner(out, config, study, *study.rglob("*"))
    logger.info("The settings are in %s. Keep %s to continue the search later.", config, study)
    report_training(state, out, as_json)


@expand_flag_groups
def compare_models(
    log: LogPath,
    training_flags: TrainingFlags,
    read_flags: ReadFlags,
    test: Annotated[str | None, typer.Option(help="A test file.  [default: 20% of LOG]")] = None,
    samplers: Annotated[
        str | None, typer.Option(help="Comma-separated.  [default: recns and three baselines]")
    ] = None,
    encoders: Annotated[
        str | None, typer.Option(help="Comma-separated.  [default: lightgcn]")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each combination.")] = COMPARE_SEEDS,
    ablation: Annotated[bool, typer.Option("--ablation", help="Ablate each RecNS step.")] = False,
    out: Annotated[Path, typer.Option(help="The report: .html, .md, .tex or .csv.")] = REPORT_PATH,
    as_json: JsonFlag = False,
) -> None:
    """Compare samplers and encoders on a log."""
    check_single_process("compare")
    check_output(out, [log, test, read_flags.shown, *training_flags.input_files])
    if out.suffix not in (".html", ".md", ".tex", ".csv"):
        raise RecnsError(f"Cannot tell what to write as {out}. End it in .html, .md, .tex or .csv.")
    keywords = training_flags.to_keywords(read_flags)
    keywords |= {"samplers": samplers, "encoders": encoders, "seeds": seeds, "ablation": ablation}
    events, test_events = read_flags.read_log(log), test and read_flags.read_held_out(test)
    with _keep_checkpoints(out, "unchanged") as directory:
        result = recns.compare(events, test=test_events, cache=directory, **keywords)
        result.save(out)
    if as_json:
        rows = json.loads(result.to_frame().to_json(orient="records"))
        print_json({"verdict": result.verdict, "split": result.split, "rows": rows})
    else:
        print_table(result.format_table())
        print()
        print_line(result.verdict)
    logger.info("Saved %s.", out)


@contextmanager
def _keep_checkpoints(out: Path, resume_hint: str) -> Iterator[Path]:
    """Yield a directory beside `out`, and clear it once the block succeeds."""
    from recns.nn.training.checkpoints import clear_checkpoints
    from recns.online.model_files import copy_owner

    directory = Path(f"{out}.checkpoint")
    try:
        yield directory
    except KeyboardInterrupt:
        logger.info("Interrupted. To continue, repeat the command %s.", resume_hint)
        raise typer.Exit(130) from None
    finally:
        copy_owner(out, directory, *directory.rglob("*"))
    clear_checkpoints(directory)


COMMANDS = {"train": train_model, "backtest": backtest_model}
COMMANDS |= {"tune": tune_model, "compare": compare_models}
