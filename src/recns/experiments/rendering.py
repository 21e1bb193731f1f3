"""Text and HTML output, shared by the results of a backtest and of a comparison."""

from typing import Any

import jinja2
import pandas as pd

from recns.io import PathLike, replace_atomically

Table = list[list[str]]
"""Rows of formatted cells. The first row is the header."""


def render_template(name: str, **variables: Any) -> str:
    loader = jinja2.PackageLoader("recns.experiments", ".")
    return jinja2.Environment(loader=loader, autoescape=True).get_template(name).render(variables)


def format_summary(table: Table, verdict: str) -> str:
    return f"{pd.DataFrame(table[1:], columns=table[0]).to_string(index=False)}\n\n{verdict}"


def write_report(path: PathLike, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")
