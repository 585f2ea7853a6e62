"""The report's plots. Each function takes the rows of one task."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from rdfs.report.rows import Row, distinct, only, where

STYLE = {
    "text.parse_math": False,  # Labels are the user's text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
_MARKERS = "osD^vP*X"


def roc(rows: Sequence[Row]) -> Figure:
    figure, ((axes,),) = panels(1, 1, 5.6, 3.2)
    several_sets = len(distinct(rows, "images")) > 1
    for detector, images in distinct(rows, "detector", "images"):
        curve = where(rows, detector=detector, images=images)
        axes.plot(
            [100 * row["false_alarms"] for row in curve],
            [100 * row["detection"] for row in curve],
            label=f"{detector} on {images}" if several_sets else detector,
        )
    _log_axis(axes, [0.1, 1, 10, 100])
    axes.set(xlabel="false alarms, %", ylabel="detection, %")
    axes.legend()
    return figure


def transfer_matrices(rows: Sequence[Row]) -> Figure:
    trials, detectors = distinct(rows, "attack", "margin"), distinct(rows, "source")
    targets = distinct(rows, "target")
    side = 1.3 + 0.5 * len(detectors)
    columns = min(len(trials), 4 if len(detectors) < 5 else 2)
    trials.sort(key=lambda trial: trial[1])
    figure, grid = panels(math.ceil(len(trials) / columns), columns, side + 0.4, side)
    for axes in grid.flat[len(trials) :]:
        axes.set_axis_off()
    for axes, (attack, margin) in zip(grid.flat, trials, strict=False):
        trial = where(rows, attack=attack, margin=margin)
        cells = [[only(trial, source=s, target=t) for t in targets] for s in detectors]
        shares = np.array([[100 * cell["fooled"]["value"] for cell in line] for line in cells])
        axes.imshow(shares, vmin=0, vmax=100, cmap="OrRd")
        for (y, x), share in np.ndenumerate(shares):
            colour = "white" if share > 60 else "black"
            axes.text(x, y, _rounded(share), ha="center", va="center", color=colour)
        sources = [f"{line[0]['source']}\n{_rounded(line[0]['median_psnr'])} dB" for line in cells]
        axes.set_yticks(range(len(detectors)), sources)
        axes.set_xticks(range(len(targets)), targets, rotation=30, ha="right")
        axes.set_title(f"{attack}, margin {margin:g}")
    figure.supxlabel("target fooled, %")
    figure.supylabel("source, with median PSNR")
    return figure


def transfer_against_margin(rows: Sequence[Row]) -> Figure:
    """Above, the share of each other detector that is fooled; below, what it costs."""
    pairs = [(s, t) for s, t in distinct(rows, "source", "target") if s != t][:6]
    figure, grid = panels(2, len(pairs), 2.8, 2.3, sharex=True, sharey="row")
    for (fooled, quality), (source, target) in zip(grid.T, pairs, strict=True):
        for number, attack in enumerate(distinct(rows, "attack")):
            line = where(rows, source=source, target=target, attack=attack)
            margins = [row["margin"] for row in line]
            band(fooled, margins, [row["fooled"] for row in line], attack, number)
            psnr = [row["median_psnr"] for row in line]
            quality.plot(margins, psnr, **_style(number))
        fooled.set_title(f"{source} → {target}")
        quality.set_xlabel("margin")
    grid[0, 0].set_ylabel("target fooled, %")
    grid[1, 0].set_ylabel("median PSNR, dB")
    shared_legend(figure)
    return figure


def rdfs_against_k(
    clean: Sequence[Row], attacked: Sequence[Row], *, errors: bool = False
) -> Figure:
    """A row of panels for each margin and a column for each detector, at one kind of threshold.

    With `errors`, it shows the share that is wrong, and both kinds of clean error.
    """
    shown = _complement if errors else dict
    detectors, attacks = distinct(clean, "detector"), distinct(attacked, "attack")
    margins = sorted(distinct(attacked, "margin")) or [None]
    figure, grid = panels(len(margins), len(detectors), 3.7, 2.7, sharey=True)
    for line, margin in zip(grid, margins, strict=True):
        for axes, detector in zip(line, detectors, strict=True):
            heads = [row for row in where(clean, detector=detector) if row["k"]]
            sizes = [row["k"] for row in heads]
            if errors:
                band(axes, sizes, [shown(row["detection"]) for row in heads], "missed, clean", None)
                alarms = [100 * row["false_alarms"]["value"] for row in heads]
                axes.plot(sizes, alarms, label="false alarms", color="grey", linestyle=":")
            else:
                band(axes, sizes, [row["accuracy"] for row in heads], "clean, balanced", None)
            for number, attack in enumerate(attacks):
                trial = where(attacked, detector=detector, attack=attack, margin=margin)
                if trial:
                    rates = [shown(only(trial, k=k)["accuracy"]) for k in sizes]
                    band(axes, sizes, rates, attack, number)
            _log_axis(axes, sizes, ["N" if row["head"] == "control" else row["k"] for row in heads])
            title = detector if margin is None else f"{detector}, margin {margin:g}"
            axes.set(title=title, xlabel="K, features kept", ylim=(-2, 102))
        line[0].set_ylabel("wrong, %" if errors else "accuracy, %")
    shared_legend(figure)
    return figure


def _complement(rate: Row) -> Row:
    return {"value": 1 - rate["value"], "low": 1 - rate["high"], "high": 1 - rate["low"]}


def panels(
    rows: int, columns: int, width: float, height: float, **sharing: bool | str
) -> tuple[Figure, np.ndarray]:
    figure = Figure((max(5.6, columns * width), rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)  # type: ignore[call-overload]


def _style(number: int | None) -> dict:
    if number is None:
        return {"color": "black", "linestyle": "--"}
    return {"color": f"C{number}", "marker": _MARKERS[number % len(_MARKERS)], "markersize": 3.5}


def band(
    axes: Axes, x: Sequence[float], rates: Sequence[Row], label: str, number: int | None
) -> None:
    value, low, high = ([100 * rate[part] for rate in rates] for part in ("value", "low", "high"))
    (line,) = axes.plot(x, value, label=label, **_style(number))
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.12, linewidth=0)


def _log_axis(axes: Axes, ticks: Sequence[float], labels: Sequence[object] | None = None) -> None:
    axes.set_xscale("log")
    texts, last = [], math.inf
    span = math.log(max(ticks) / min(ticks))
    for tick, label in zip(ticks, labels or ticks, strict=True):
        # Crowded ticks go without a label.
        roomy = abs(math.log(tick / last)) >= span / 16 if last < math.inf else True
        texts.append(str(label) if roomy else "")
        last = tick if roomy else last
    axes.set_xticks(ticks, texts)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25)


def shared_legend(figure: Figure) -> None:
    lines: dict = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        lines |= dict(zip(labels, handles, strict=True))
    figure.legend([*lines.values()], [*lines], loc="outside lower center", ncols=3)


def _rounded(value: float) -> str:
    return f"{value:.0f}" if math.isfinite(value) else "–"
