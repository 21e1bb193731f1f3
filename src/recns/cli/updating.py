"""Commands that change a model file: update, rollback, forget, backup and restore."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import recns
from recns.cli import flags
from recns.cli.flags import JsonFlag, ModelPath, ReadFlags, StoreLocation, expand_flag_groups
from recns.cli.launch import check_single_process
from recns.cli.output import print_json, report_saved
from recns.cli.report import report_training
from recns.errors import RecnsError, format_values
from recns.io import check_output

logger = logging.getLogger(__name__)


@expand_flag_groups
def update_model(
    model: ModelPath,
    read_flags: ReadFlags,
    item_flags: flags.ItemFlags,
    log: Annotated[
        str | None, typer.Argument(metavar="[LOG]", help="New events: a file, directory or glob.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The output.  [default: MODEL]")] = None,
    epochs: Annotated[int | None, typer.Option(help="[default: a quarter of the model's]")] = None,
    events: StoreLocation = None,
    force: flags.Force = False,
    threads: flags.Threads = None,
    device: flags.Device = None,
    as_json: JsonFlag = False,
) -> None:
    """Update a model with its event store's new events, a log, or changes to its items."""
    from recns.online.loading import apply_item_change
    from recns.online.locations import find_event_store
    from recns.online.repository import ModelRepository

    check_single_process("update")
    out, source = out or model, ModelRepository(model, events)
    check_output(out, [log, read_flags.shown, item_flags.items])
    repository = ModelRepository(out, find_event_store(model, events) if out != model else events)
    with repository.lock():
        old = state = source.load()
        store = source.find_store(old)
        if log is None and item_flags.items is None and store is None:
            raise RecnsError("There is nothing to update with. Give a LOG, --items or --events.")
        if (table := item_flags.read_table(old.items.ids, read_flags.encoding)) is not None:
            written_at = item_flags.get_written_time()
            state = apply_item_change(old, store, (lambda old: old.with_items(table), written_at))
            state = state.with_provenance(items_written=written_at)
        if log is not None or store is not None:
            new_events = log and read_flags.read_log(log, old.events.read_options)
            options: dict[str, Any] = {"epochs": epochs, "threads": threads, "device": device}
            updated = recns.Model(state).update(new_events, events=store, force=force, **options)
            state = updated.state
        if state is not old or out != model:
            repository.publish(state)
    report_training(state, out, as_json, previous=old)


def roll_back_model(model: ModelPath, as_json: JsonFlag = False) -> None:
    """Restore the model from before the last train or update. A second call undoes it."""
    recns.rollback(model)
    report_saved(model, as_json)


def forget_users(
    model: ModelPath,
    user: Annotated[list[str], typer.Option(metavar="ID...", help="The users to delete.")],
    events: StoreLocation = None,
    as_json: JsonFlag = False,
) -> None:
    """Permanently delete users from a model, its previous version and its event store."""
    unknown = recns.forget(model, user, events=events)
    deleted_count = len(user) - len(unknown)
    if unknown:
        logger.warning("Not in the model: %s. Their events are erased too.", format_values(unknown))
    if as_json:
        print_json({"model": str(model), "forgotten": deleted_count, "unknown": unknown})
    else:
        logger.info("Deleted %d of %d users, and saved %s.", deleted_count, len(user), model)


def back_up_model(
    model: ModelPath,
    out: Annotated[Path, typer.Option(help="The directory to write.")],
    events: StoreLocation = None,
    as_json: JsonFlag = False,
) -> None:
    """Copy a model, its previous version and its event store, even while a server runs."""
    paths = recns.backup(model, out, events)
    if as_json:
        print_json({"out": str(out), "files": list(map(str, paths))})
    else:
        logger.info("Saved %s.", ", ".join(map(str, paths)))


def restore_model(
    backup: Annotated[Path, typer.Argument(metavar="BACKUP", help="The model file in a backup.")],
    out: flags.ModelOutput,
    events: StoreLocation = None,
    as_json: JsonFlag = False,
) -> None:
    """Restore a model from a backup, and its event store if that is missing or empty."""
    recns.restore(backup, out, events)
    report_saved(out, as_json)


COMMANDS: dict[str, Callable[..., None]] = {"update": update_model, "rollback": roll_back_model}
COMMANDS |= {"forget": forget_users, "backup": back_up_model, "restore": restore_model}
