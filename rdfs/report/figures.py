"""The look that all plots share: a journal's widths, legible text, and colours safe for all."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import NullLocator
from matplotlib.transforms import offset_copy

from rdfs.report.rows import Row

ONE_COLUMN, TWO_COLUMNS = 3.4, 7.0  # Inches.
# Okabe and Ito's, without the yellow that vanishes on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666")
_MARKERS = "osD^vP*X"
STYLE = {
    "text.parse_math": False,  # Labels are the user's text.
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Embeds the font.
}


def panels(
    count: int, width: float, height: float, across: int = 3, **sharing: bool | str
) -> tuple[Figure, list[Axes]]:
    """So many panels of that height. Two columns hold `across` of them side by side."""
    most = across if width > ONE_COLUMN else 1 + (count > 4)
    rows = math.ceil(count / most)
    figure = Figure((width, rows * height + 0.5), layout="constrained")
    grid = figure.subplots(rows, math.ceil(count / rows), squeeze=False, **sharing)  # type: ignore[call-overload]
    for spare in grid.flat[count:]:
        spare.remove()
    return figure, [*grid.flat[:count]]


def line_style(number: int | None) -> dict:
    """Markers differ as well as colours, so that a print in grey still reads."""
    if number is None:
        return {"color": "black", "linestyle": "--"}
    return {"color": f"C{number}", "marker": _MARKERS[number % len(_MARKERS)], "markersize": 3}


def with_intervals(
    axes: Axes, x: Sequence[float], rates: Sequence[Row], label: str, number: int | None
) -> None:
    """A line of rates with whiskers. Each series is set a little aside, so none hides another."""
    value, low, high = (
        100 * np.array([r[part] for r in rates]) for part in ("value", "low", "high")
    )
    (line,) = axes.plot(x, value, label=label, **line_style(number))
    points = 0 if number is None else 1.3 * (number // 2 + 1) * (-1) ** number
    aside = offset_copy(axes.transData, axes.get_figure(), x=points, units="points")  # type: ignore[arg-type]
    line.set_transform(aside)
    axes.vlines(x, low, high, color=line.get_color(), linewidth=0.6, alpha=0.7).set_transform(aside)


def log_axis(axes: Axes, ticks: Sequence[float], labels: Sequence[object] | None = None) -> None:
    axes.set_xscale("log")
    texts, last = [], math.inf
    span = math.log(max(ticks) / min(ticks))
    for tick, label in zip(ticks, labels or ticks, strict=True):
        # Crowded ticks go without a label.
        roomy = abs(math.log(tick / last)) >= span / 9 if last < math.inf else True
        texts.append(str(label) if roomy else "")
        last = tick if roomy else last
    axes.set_xticks(ticks, texts)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25)


def label_edges(all_axes: Sequence[Axes], x: str, y: str) -> None:
    """Names the x axis of each panel, and the y axis of those on the left."""
    for axes in all_axes:
        place = axes.get_subplotspec()
        axes.set(xlabel=x, ylabel=y if place and place.is_first_col() else "")


def shared_legend(figure: Figure) -> None:
    lines: dict = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        lines |= dict(zip(labels, handles, strict=True))
    # A character of 7 points is about 0.06 inches wide.
    entry = 0.45 + 0.06 * max(map(len, lines), default=0)
    columns = max(1, int(figure.get_figwidth() / entry))
    figure.legend([*lines.values()], [*lines], loc="outside lower center", ncols=columns)
