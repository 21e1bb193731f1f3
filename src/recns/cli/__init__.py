"""The `recns` command. Commands import what they need when they run, so `--help` is quick."""

import io
import logging
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import recns
from recns.cli import demo, events, inference, models, training, updating
from recns.cli.launch import is_follower
from recns.cli.output import escape_controls
from recns.cli.signals import handle_termination_signals
from recns.errors import RecnsError

MULTI_VALUE_FLAGS = {"--user", "--item", "--history", "--basket", "--allow", "--deny"}

app = typer.Typer(
    help="Turn a log of clicks and impressions into a recommender.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (demo, events, training, updating, inference, models):
    for name, command in module.COMMANDS.items():
        app.command(name)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(recns.__version__)
        raise typer.Exit


VERSION_OPTION = typer.Option("--version", callback=_print_version, help="Show the version.")


@app.callback()
def _declare_options(version: Annotated[bool, VERSION_OPTION] = False) -> None:
    pass


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(escape_controls(record.getMessage()), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an id may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("recns"), _StderrHandler()
    logger.setLevel(logging.ERROR if is_follower() else logging.INFO)
    logger.addHandler(handler)
    arguments = _expand_flags(sys.argv[1:] if arguments is None else arguments)
    try:
        with handle_termination_signals():
            app(arguments, prog_name="recns")
    except RecnsError as error:
        print(f"Error: {escape_controls(str(error))}", file=sys.stderr)
        sys.exit(2)
    finally:
        logger.removeHandler(handler)


def _expand_flags(arguments: Sequence[str]) -> list[str]:
    """`--user a b` becomes `--user a --user b`, which is the only form that Typer parses."""
    expanded: list[str] = []
    flag = None
    for argument in arguments:
        if flag and expanded[-1] == flag:
            expanded.append(argument)
        elif flag and not (argument.startswith("-") and not argument[1:].isdecimal()):
            expanded += [flag, argument]
        else:
            flag = argument if argument in MULTI_VALUE_FLAGS else None
            expanded.append(argument)
    return expanded
