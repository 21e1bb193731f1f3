"""The result of a comparison: its table, significance tests and verdict."""

import re
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recns.experiments.gaps import BASELINE, Gap, ResultRow
from recns.experiments.rendering import Table, format_summary, render_template, write_report
from recns.io import PathLike
from recns.kernels import Ints

SAME_TIME_SUFFIX = ", same time"
LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "±": r"$\pm$", "<": "$<$", ">": "$>$"}
    | {character: "\\" + character for character in "&%$#_{}"}
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    rows: list[ResultRow]
    preset: str
    split: str
    seed_count: int
    user_activity: Ints
    """The training click count of each test user."""
    statistics: dict[str, Any]
    """The result of `inspect_events` on the training events."""
    dataset_name: str = "this log"

    def get_reference(self, row: ResultRow) -> ResultRow:
        """Return the row that `row` is tested against: its encoder's first, RecNS if that ran."""
        encoder = self.rows[0].encoder if row.encoder == BASELINE else row.encoder
        return next(other for other in self.rows if other.encoder == encoder)

    @cached_property
    def ranked_rows(self) -> list[ResultRow]:
        return sorted(self.rows, key=lambda row: -row.mean)

    def compute_gap(self, row: ResultRow, other: ResultRow) -> Gap:
        return Gap.from_scores(row.scores, other.scores, test_count=len(self.rows) - 1)

    @cached_property
    def runner_up(self) -> ResultRow:
        """The best row that is not significantly below the best one, or else the second best."""
        best = self.ranked_rows[0]
        label = best.label.removesuffix(SAME_TIME_SUFFIX)
        own_labels = label, label + SAME_TIME_SUFFIX
        others = [row for row in self.ranked_rows if row.label not in own_labels]
        ties = (row for row in others if not self.compute_gap(best, row).is_significant)
        return next(ties, others[0])

    @property
    def winner(self) -> str | None:
        """The label of the row that is significantly above all others, if there is one."""
        best = self.ranked_rows[0]
        return best.label if self.compute_gap(best, self.runner_up).is_significant else None

    @property
    def headline(self) -> str:
        return f"{self.winner} wins" if self.winner else "No clear winner"

    def describe_margin(self) -> str:
        best = self.ranked_rows[0]
        gap, noise = self.compute_gap(best, self.runner_up), "one seed cannot measure the noise"
        if self.seed_count > 1:
            noise = f"the noise is ±{gap.noise:.1%}"
        return (
            f"The highest {best.metric} is {best.mean:.4f}, from {best.label}. "
            f"That is {gap.change:.1%} above {self.runner_up.label}, and {noise}."
        )

    def describe_references(self) -> str:
        """Return one sentence for each encoder, on how its reference row compares."""
        sentences = []
        for reference in dict.fromkeys(map(self.get_reference, self.rows)):
            outcomes: dict[str, list[str]] = {"loses to": [], "beats": [], "ties with": []}
            for row in self.ranked_rows:
                if row is not reference and self.get_reference(row) is reference:
                    verb = "beats" if reference.mean > row.mean else "loses to"
                    verb = verb if self.compute_gap(row, reference).is_significant else "ties with"
                    outcomes[verb].append(row.sampler)
            clauses = [f"{verb} {_join_names(names)}" for verb, names in outcomes.items() if names]
            name = "RecNS" if reference.sampler == "recns" else reference.sampler
            if clauses and self.seed_count > 1:
                sentences.append(f"With {reference.encoder}, {name} {'; it '.join(clauses)}.")
        return " ".join(sentences)

    @property
    def verdict(self) -> str:
        return f"{self.headline}. {self.describe_margin()} {self.describe_references()}".strip()

    def to_frame(self) -> pd.DataFrame:
        """A row for each cell and baseline. `change`, `noise` and `p` are against its reference."""
        return pd.DataFrame(map(self._to_record, self.rows))

    def _to_record(self, row: ResultRow) -> dict[str, Any]:
        reference = self.get_reference(row)
        gap = Gap(0, np.nan, np.nan) if row is reference else self.compute_gap(row, reference)
        return {
            "encoder": row.encoder,
            "sampler": row.sampler,
            **row.means,
            "interval": row.margin_of_error,
            "seed_sd": pd.Series(np.nanmean(row.scores, axis=1)).std(),
            **asdict(gap),
            "seconds": row.seconds,
            **row.hyperparameters,
            **row.diagnostics,
        }

    def format_table(self) -> Table:
        """Return the formatted rows, best first."""
        table = [["encoder", "sampler", *self.rows[0].values, "change", "p", "seconds"]]
        for row in self.ranked_rows:
            record = self._to_record(row)
            scores = [f"{mean:.4f}" for mean in row.means.values()]
            scores[0] += f" ± {row.margin_of_error:.4f}"
            change, p = "" if row is self.get_reference(row) else f"{record['change']:+.1%}", ""
            if not np.isnan(record["p"]):
                change += f" ± {record['noise']:.1%}"
                p = "<0.001" if record["p"] < 0.001 else f"{record['p']:.3f}"
            table.append([row.encoder, row.sampler, *scores, change, p, f"{row.seconds:.1f}"])
        return table

    def to_markdown(self) -> str:
        markup = re.compile(r"[\\|*_`\[]|<(?!\d)")
        header, *rows = (
            [markup.sub(r"\\\g<0>", cell) for cell in row] for row in self.format_table()
        )
        alignments = ["---"] * 2 + ["--:"] * (len(header) - 2)
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, alignments, *rows))

    def to_latex(self) -> str:
        """A tabular for the booktabs package."""
        table = [[cell.translate(LATEX_ESCAPES) for cell in row] for row in self.format_table()]
        header, *rows = (" & ".join(row) + r" \\" for row in table)
        alignments = "ll" + "r" * (len(table[0]) - 2)
        lines = rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", header, r"\midrule", *rows
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def to_html(self) -> str:
        """The report, as one self-contained page."""
        from recns.experiments.charts import get_style, render_charts

        charts = render_charts(self.ranked_rows, self.user_activity, self.statistics["regions"])
        return render_template("comparison.html", result=self, charts=charts, get_style=get_style)

    def save(self, path: PathLike) -> None:
        """Write the report, or the table if `path` ends in .md, .tex or .csv."""
        formatters = {".md": self.to_markdown, ".tex": self.to_latex}
        formatters[".csv"] = lambda: self.to_frame().to_csv(index=False)
        write_report(path, formatters.get(Path(path).suffix, self.to_html)())

    def __repr__(self) -> str:
        return format_summary(self.format_table(), self.verdict)


def _join_names(names: list[str]) -> str:
    """Join as "a, b and c". The name "a, b" becomes "a (b)", so that it reads as one."""
    *leading, last = (re.sub(", (.*)", r" (\1)", name) for name in names)
    return f"{', '.join(leading)} and {last}" if leading else last
