"""A progress bar on standard error, shown only in a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def show_progress(title: str, total: int, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the number of completed steps."""
    console = Console(stderr=True)
    if not show or not (console.is_terminal or console.is_jupyter):
        yield lambda completed: None
        return
    description = TextColumn("{task.description}", markup=False)
    columns = description, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left"
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, speed_estimate_period=600
    ) as progress_bar:
        task = progress_bar.add_task(title, total=total)
        yield lambda completed: progress_bar.update(task, completed=completed)
