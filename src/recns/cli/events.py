"""Commands on a log: inspect and split."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import recns
from recns.cli.flags import JsonFlag, LogPath, ReadFlags, expand_flag_groups
from recns.cli.output import print_json, print_line, print_table
from recns.config.splits import TEST_FRACTION, SplitMethod
from recns.io import check_output, create_directory

LABELS = {"rows": "events", "users": "users", "items": "items", "clicks": "positives"}
LABELS |= {"exposures": "impressions", "catalogue": "catalogue"}
LABELS |= {"users_without_clicks": "users without positives"}
LABELS |= {"anonymous_visitors": "anonymous sessions and orders", "returns": "returns"}


@expand_flag_groups
def inspect_log(
    log: LogPath,
    read_flags: ReadFlags,
    hops: Annotated[int, typer.Option(help="Hops to the intermediate region: 3, 5 or 7.")] = 3,
    as_json: JsonFlag = False,
) -> None:
    """Count a log's users, items and interactions, and measure its regions."""
    summary = recns.inspect(read_flags.read_log(log), hops)
    if as_json:
        print_json(summary)
        return
    print_table([("", "count"), *((label, f"{summary[key]:,}") for key, label in LABELS.items())])
    rows = [["", *summary["clicks_per_user"]]]
    for entity in ("user", "item"):
        quantiles = summary[f"clicks_per_{entity}"].values()
        rows.append([f"positives per {entity}", *(f"{count:,}" for count in quantiles)])
    for name, fractions in summary["regions"].items():
        rows.append([f"{name} region", *(f"{fraction:.1%}" for fraction in fractions.values())])
    print()
    print_table(rows)
    user_count = summary["sampled_users"]
    print(f"\nRegions are fractions of the catalogue at {hops} hops, over {user_count:,} users.")


@expand_flag_groups
def split_log(
    log: LogPath,
    out: Annotated[Path, typer.Option(help="The directory for train.csv and test.csv.")],
    read_flags: ReadFlags,
    by: Annotated[
        SplitMethod, typer.Option(help="Each user's last or random events, or one cutoff time.")
    ] = "auto",
    fraction: Annotated[float, typer.Option(help="Positives to hold out, 0 to 1.")] = TEST_FRACTION,
    cut: Annotated[str | None, typer.Option(help="Hold out events after this time.")] = None,
    seed: Annotated[int, typer.Option(help="The random seed.")] = 0,
    to: Annotated[Literal["csv", "parquet"], typer.Option(help="The format to write.")] = "csv",
    as_json: JsonFlag = False,
) -> None:
    """Split a log into a training file and a test file."""
    from recns.io.table_writer import write_tables

    paths = {name: create_directory(out) / f"{name}.{to}" for name in ("train", "test")}
    for path in paths.values():
        check_output(path, [log, read_flags.shown])
    train, test = read_flags.read_log(log).split(fraction, by, seed=seed, cut=cut)
    parts = {"train": train, "test": test}
    write_tables(out, {paths[name].name: part.iterate_batches() for name, part in parts.items()})
    files = {
        name: {"file": str(paths[name]), "rows": len(part), "clicks": int(part.clicked.sum())}
        for name, part in parts.items()
    }
    if as_json:
        print_json({"split": test.origin, **files})
    else:
        print_line(f"Held out {test.origin}.")
        print_table([list(files["train"]), *(list(file.values()) for file in files.values())])


COMMANDS = {"inspect": inspect_log, "split": split_log}
