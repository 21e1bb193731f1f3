"""The result of a backtest: its tables, verdict and report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from recns.config.inference import RequestType
from recns.config.summary import EMBEDDING_BASELINE
from recns.data.events import format_count
from recns.errors import RecnsError
from recns.evaluation.replay import REQUEST_METRIC
from recns.evaluation.significance import compute_margin_of_error
from recns.experiments.rendering import Table, format_summary, render_template, write_report
from recns.io import PathLike
from recns.kernels import Floats

MODEL, ALL_USERS = "recns", "everyone"
MISSING = "n/a"
SKIP_REASON = "no user, session or order has a positive event in it"


class Window(NamedTuple):
    name: str
    scores: dict[str, dict[str, Floats]]
    """The metric for each user, by recommender and segment."""
    diversity: dict[str, dict[str, float]]
    """The diversity metrics, by recommender."""
    served_baseline: str | None = None
    """The baseline that replaced the model's ranker, if one did."""
    requests: Mapping[RequestType, dict[str, Floats]] = {}
    """NDCG@10 of each next-click or basket request, by type and recommender."""

    def compute_gaps(self, name: str) -> Floats:
        """Return the model's score minus that of recommender `name`, for each user."""
        return self.scores[MODEL][ALL_USERS] - self.scores[name][ALL_USERS]


@dataclass(frozen=True, repr=False)
class Backtest:
    windows: list[Window]
    metric: str
    origin: str
    skipped_windows: Sequence[str] = ()

    @property
    def recommenders(self) -> list[str]:
        """The model, and then every baseline of any window, best first by its paired gap."""
        names = {name for window in self.windows for name in window.scores} - {MODEL}
        return [MODEL, *sorted(names, key=lambda name: (self._pool_gaps(name).mean(), name))]

    @property
    def request_results(self) -> dict[str, "Backtest"]:
        """The backtest of each type of request, in which a request stands for a user."""
        windows: dict[str, list[Window]] = {}
        for window in self.windows:
            for request_type, values in window.requests.items():
                scores = {name: {ALL_USERS: each} for name, each in values.items()}
                windows.setdefault(request_type, []).append(Window(window.name, scores, {}))
        return {key: Backtest(each, str(REQUEST_METRIC), "") for key, each in windows.items()}

    @property
    def verdict(self) -> str:
        results = self.request_results.items()
        requests = (f"On {name} requests, {result.verdict}" for name, result in results)
        return " ".join([self._compare_with_best(), *requests, *self._list_caveats()])

    def _compare_with_best(self) -> str:
        best = next(name for name in self.recommenders[1:] if name != EMBEDDING_BASELINE)
        gaps, baseline_score = self._pool_gaps(best), self._pool_scores(best).mean()
        gap, margin = gaps.mean(), compute_margin_of_error(gaps)
        verb = "beats" if gap > margin else "loses to" if gap < -margin else "is level with"
        wins = [window.compute_gaps(best).mean() > 0 for window in self._select_windows(best)]
        return (
            f"recns {verb} the best baseline, {best!r}: {self.metric} {baseline_score + gap:.4f} "
            f"against {baseline_score:.4f}, a gap of {_format_mean(gaps, '+')}. "
            f"It is ahead in {sum(wins)} of {format_count(len(wins), 'window')}."
        )

    def _list_caveats(self) -> Iterator[str]:
        for name in self.skipped_windows:
            yield f"Skipped {name}: {SKIP_REASON}."
        names, request_types = self.recommenders, self.request_results.keys()
        for window in self.windows:
            if window.served_baseline:
                yield f"In {window.name}, recns served the baseline {window.served_baseline!r}."
            for name in (name for name in names if name not in window.scores):
                yield f"The baseline {name!r} is missing in {window.name}, which its figures omit."
            for name in (name for name in request_types if name not in window.requests):
                yield f"No {name} request is scored in {window.name}."

    def to_frame(self) -> pd.DataFrame:
        """A row for each window, list and part. `interval` is half the 95% interval over users.

        In the parts "next click" and "basket", `people` counts requests, scored by ndcg@10.
        """
        rows = [*self._list_rows()]
        for request_type, result in self.request_results.items():
            rows += [row | {"part": request_type} for row in result._list_rows()]
        return pd.DataFrame(rows)

    def _list_rows(self) -> Iterator[dict[str, object]]:
        return (
            {
                "window": window.name,
                "list": name,
                "part": segment,
                "people": len(scores),
                self.metric: scores.mean(),
                "interval": compute_margin_of_error(scores),
                **(window.diversity.get(name, {}) if segment == ALL_USERS else {}),
            }
            for window in self.windows
            for name, segments in window.scores.items()
            for segment, scores in segments.items()
            if len(scores)
        )

    def format_tables(self) -> dict[str, Table]:
        """Return the formatted tables by title."""
        return self._build_visit_tables() | {
            f"{name.capitalize()} requests": result._build_request_table()
            for name, result in self.request_results.items()
        }

    def _build_request_table(self) -> Table:
        table = [["", self.metric, "the lead of recns", "requests"]]
        for name in self.recommenders:
            scores, lead = self._pool_scores(name), _format_mean(self._pool_gaps(name), "+")
            table.append([name, _format_mean(scores), lead * (name != MODEL), f"{len(scores):,}"])
        return table

    def _build_visit_tables(self) -> dict[str, Table]:
        names, windows = self.recommenders, {window.name: window for window in self.windows}
        sizes = {key: len(self._pool_scores(MODEL, key)) for key in self.windows[0].scores[MODEL]}
        segments = [segment for segment, size in sizes.items() if size]

        def format_segment(name: str, segment: str) -> str:
            return _format_mean(self._pool_scores(name, segment))

        def format_window(window_name: str, name: str) -> str:
            scores = windows[window_name].scores.get(name)
            return f"{scores[ALL_USERS].mean():.4f}" if scores else MISSING

        def format_diversity(name: str, metric: str) -> str:
            values = [window.diversity[name][metric] for window in self._select_windows(name)]
            return f"{np.mean(values):.3f}"

        overall = _build_table(names, segments, format_segment)
        overall.append(["users, once per window", *(f"{sizes[segment]:,}" for segment in segments)])
        diversity_metrics = list(self.windows[0].diversity[MODEL])
        return {
            f"{self.metric} over all windows": overall,
            f"{self.metric} in each window": _build_table(windows, names, format_window),
            "Diversity of the lists": _build_table(names, diversity_metrics, format_diversity),
        }

    def to_html(self) -> str:
        """The report, as one self-contained page."""
        pooled = ((name, self._pool_scores(name)) for name in self.recommenders)
        bars = {name: (scores.mean(), _format_mean(scores)) for name, scores in pooled}
        requests = {key: each._build_request_table() for key, each in self.request_results.items()}
        tables = {"visit_tables": self._build_visit_tables(), "request_tables": requests}
        return render_template("backtest.html", result=self, bars=bars, **tables)

    def save(self, path: PathLike) -> None:
        """Write the report, or the frame if `path` ends in .csv."""
        check_report_path(path)
        is_csv = Path(path).suffix == ".csv"
        write_report(path, self.to_frame().to_csv(index=False) if is_csv else self.to_html())

    def __repr__(self) -> str:
        return format_summary(next(iter(self.format_tables().values())), self.verdict)

    def _pool_scores(self, name: str, segment: str = ALL_USERS) -> Floats:
        windows = self._select_windows(name)
        return np.concatenate([window.scores[name][segment] for window in windows])

    def _pool_gaps(self, name: str) -> Floats:
        return np.concatenate([window.compute_gaps(name) for window in self._select_windows(name)])

    def _select_windows(self, name: str) -> list[Window]:
        return [window for window in self.windows if name in window.scores]


def check_report_path(path: PathLike) -> None:
    if Path(path).suffix not in (".html", ".csv"):
        raise RecnsError(f"Cannot infer the report format of {path}. End it in .html or .csv.")


def _format_mean(values: Floats, sign: str = "") -> str:
    """Format as "mean ± margin of error". One value has no margin."""
    margin = f" ± {compute_margin_of_error(values):.4f}" if len(values) > 1 else ""
    return f"{values.mean():{sign}.4f}{margin}" if len(values) else MISSING


def _build_table(rows: Iterable[str], columns: list[str], format_cell: Callable[..., str]) -> Table:
    body = ([row, *(format_cell(row, column) for column in columns)] for row in rows)
    return [["", *columns], *body]
