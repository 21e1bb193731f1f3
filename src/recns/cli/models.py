"""Commands on a model as a whole: evaluate, export and serve."""

from itertools import product
from pathlib import Path
from typing import Annotated

import typer

import recns
from recns.cli import flags
from recns.cli.flags import JsonFlag, LoadFlags, ModelPath, ReadFlags, expand_flag_groups
from recns.cli.output import print_json, print_table, report_saved
from recns.config.inference import DEFAULT_EXCLUDE
from recns.config.metrics import DEFAULT_METRICS
from recns.errors import RecnsError
from recns.io import check_output, create_directory


@expand_flag_groups
def evaluate_model(
    model: ModelPath,
    test: Annotated[str, typer.Argument(metavar="TEST", help="Held-out events.")],
    read_flags: ReadFlags,
    metrics: Annotated[
        str, typer.Option(help="Such as recall@20,ndcg@10,mrr@5,coverage@20,auc.")
    ] = ",".join(DEFAULT_METRICS),
    exclude: flags.ExcludeFlag = DEFAULT_EXCLUDE,
    variety: flags.Variety = None,
    vectors_only: Annotated[
        bool, typer.Option("--vectors-only", help="Leave out the second stage.")
    ] = False,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    events: flags.StoreLocation = None,
    as_json: JsonFlag = False,
) -> None:
    """Score each user's list against their held-out positive interactions."""
    from recns.online.loading import load_with_store

    state, _ = load_with_store(model, events, trainable=False)
    loaded = recns.Model(state.vectors_only() if vectors_only else state)
    test_events = read_flags.read_log(test, state.events.read_options)
    scores = loaded.evaluate(test_events, metrics, exclude=exclude, variety=variety, device=device)
    if as_json:
        print_json(scores)
    else:
        print_table([("", "value"), *scores.items()])


def export_embeddings(
    model: ModelPath,
    out: Annotated[Path, typer.Option(help="The directory to write.")],
    events: flags.StoreLocation = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the user and item embeddings with their ids, as Parquet and NumPy."""
    from recns.api.model import EXPORT_FILES

    loaded = recns.load(model, events)
    for name, entity in product(EXPORT_FILES, ("user", "item")):
        check_output(create_directory(out) / name.format(entity), [model])
    loaded.export(out)
    report_saved(out, as_json)


@expand_flag_groups
def serve_model(
    model: ModelPath,
    load_flags: LoadFlags,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port.")] = 8000,
    allow_host: Annotated[list[str] | None, typer.Option(help="A proxy's Host header.")] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Worker processes.")] = 1,
) -> None:
    """Serve over HTTP, accept live events, and reload the model file when it is replaced."""
    try:
        from recns.server import run_server
    except ModuleNotFoundError as error:
        raise RecnsError(
            f"Serving needs {error.name}. In the recns directory, run: pip install '.[serve]'"
        ) from None
    load_state, address = load_flags.load_served_state, (host, port)
    run_server(model, load_state, address, allow_host or [], workers, load_flags.events)


COMMANDS = {"evaluate": evaluate_model, "export": export_embeddings, "serve": serve_model}
