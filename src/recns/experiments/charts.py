"""The charts of the comparison report, as base64-encoded SVG."""

import base64
import io
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from recns.experiments.gaps import ResultRow
from recns.kernels import Ints

RC_PARAMS: Any = {
    "text.parse_math": False,  # Dollar signs in a label are literal.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
PALETTE = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
MARKERS = "osD^v"


def get_style(rank: int) -> dict[str, Any]:
    color = matplotlib.colors.to_hex(PALETTE[rank % len(PALETTE)])
    return {"color": color, "marker": MARKERS[rank // len(PALETTE) % len(MARKERS)]}


def render_charts(rows: list[ResultRow], activity: Ints, regions: dict[str, Any]) -> dict[str, str]:
    """Return the images by title. `activity` is the training click count of each test user."""
    plots = {
        "Quality against training time": partial(_plot_quality_and_time, rows),
        "Learning curves, on validation data": partial(_plot_learning_curves, rows),
        "Results by user activity": partial(_plot_activity_quartiles, rows, activity),
        "Region sizes, at 3 hops": partial(_plot_region_sizes, regions),
    }
    images = {}
    for title, plot in plots.items():
        with matplotlib.rc_context(RC_PARAMS):
            figure, buffer = Figure(figsize=(4.6, 3.1), layout="constrained"), io.BytesIO()
            plot(figure.subplots())
            figure.savefig(buffer, format="svg")
        images[title] = base64.b64encode(buffer.getvalue()).decode()
    return images


def _plot_quality_and_time(rows: list[ResultRow], axes: Axes) -> None:
    for rank, row in enumerate(rows):
        axes.errorbar(row.seconds, row.mean, row.margin_of_error, capsize=2, **get_style(rank))
    axes.set(xlabel="seconds to train", ylabel=rows[0].metric)


def _plot_learning_curves(rows: list[ResultRow], axes: Axes) -> None:
    for rank, row in enumerate(rows):
        if row.learning_curve:
            axes.plot(*zip(*row.learning_curve, strict=True), markersize=3, **get_style(rank))
    axes.set(xlabel="epoch", ylabel=rows[0].metric)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _plot_activity_quartiles(rows: list[ResultRow], activity: Ints, axes: Axes) -> None:
    is_scored = ~np.isnan(rows[0].scores[0])
    activity = activity[is_scored]
    lower_bounds = np.unique(np.quantile(activity, [0, 0.25, 0.5, 0.75], method="lower"))
    bins = np.searchsorted(lower_bounds, activity, side="right") - 1
    for rank, row in enumerate(rows):
        means = np.bincount(bins, row.scores.mean(axis=0)[is_scored]) / np.bincount(bins)
        axes.plot(means, markersize=4, **get_style(rank))
    labels = [f"{low} to {activity[bins == index].max()}" for index, low in enumerate(lower_bounds)]
    axes.set_xticks(range(len(labels)), labels)
    axes.set(xlabel="the user's training clicks", ylabel=rows[0].metric)


def _plot_region_sizes(regions: dict[str, Any], axes: Axes) -> None:
    for name, size in regions.items():
        errors = [[size["median"] - size["p10"]], [size["p90"] - size["median"]]]
        axes.barh(name, size["median"], xerr=errors, capsize=3, color="#9db4cc")
    axes.set(xlabel="catalogue fraction: median, 10th to 90th percentile", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
