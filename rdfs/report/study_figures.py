"""A study's plots. Each function takes the rows of one task, and the width in inches."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rdfs.report.figures import (
    label_edges,
    line_style,
    log_axis,
    panels,
    shared_legend,
    with_intervals,
)
from rdfs.report.rows import Row, distinct, only, where

KINDS = ("roc", "transfer", "margin", "rdfs-equal", "rdfs-own", "rdfs-errors")


def figures_of(
    tables: Mapping[str, list[Row]], task: str
) -> Iterator[tuple[str, Callable[[float], Figure]]]:
    """Each kind of figure that the task has data for, with a function that draws it."""
    if curves := where(tables["roc"], task=task):
        yield "roc", partial(roc, curves)
    if transfer := where(tables["transfer"], task=task):
        yield "transfer", partial(transfer_matrices, transfer)
        if len(distinct(transfer, "margin")) > 2 and len(distinct(transfer, "source")) > 1:
            yield "margin", partial(transfer_against_margin, transfer)
    for threshold in distinct(where(tables["rdfs_clean"], task=task), "threshold"):
        clean, attacked = (
            where(tables[name], task=task, threshold=threshold)
            for name in ("rdfs_clean", "rdfs_attacked")
        )
        yield f"rdfs-{threshold}", partial(rdfs_against_k, clean, attacked)
        if threshold == "own":
            yield "rdfs-errors", partial(rdfs_against_k, clean, attacked, errors=True)


def roc(rows: Sequence[Row], width: float) -> Figure:
    figure, (axes,) = panels(1, width, 2.3)
    several_sets = len(distinct(rows, "images")) > 1
    for number, (detector, images) in enumerate(distinct(rows, "detector", "images")):
        curve = where(rows, detector=detector, images=images)
        axes.plot(
            [100 * row["false_alarms"] for row in curve],
            [100 * row["detection"] for row in curve],
            label=f"{detector} on {images}" if several_sets else detector,
            markevery=(number % 6, 6),
            **line_style(number),
        )
    log_axis(axes, [0.1, 1, 10, 100])
    axes.set(xlabel="false alarms, %", ylabel="detection, %")
    shared_legend(figure)
    return figure


def transfer_matrices(rows: Sequence[Row], width: float) -> Figure:
    trials = sorted(distinct(rows, "attack", "margin"), key=lambda trial: trial[1])
    sources, targets = distinct(rows, "source"), distinct(rows, "target")
    # The names take much room, so only the left panels have them.
    across = 4 if len(targets) < 5 else 2
    figure, grid = panels(len(trials), width, 0.9 + 0.24 * len(sources), across, sharey=True)
    for axes, (attack, margin) in zip(grid, trials, strict=True):
        trial = where(rows, attack=attack, margin=margin)
        cells = [[only(trial, source=s, target=t) for t in targets] for s in sources]
        shares = np.array([[100 * cell["fooled"]["value"] for cell in line] for line in cells])
        axes.imshow(shares, vmin=0, vmax=100, cmap="Blues", aspect="auto")
        for (y, x), share in np.ndenumerate(shares):
            text = f"{share:.0f}" if math.isfinite(share) else "–"
            colour = "white" if share > 60 else "black"
            axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=7)
        axes.set_yticks(range(len(sources)), sources)
        axes.set_xticks(range(len(targets)), targets, rotation=35, ha="right")
        axes.set_title(f"{attack}, margin {margin:g}")
    figure.supxlabel("target fooled, %")
    figure.supylabel("source")
    return figure


def transfer_against_margin(rows: Sequence[Row], width: float) -> Figure:
    """For each pair, the share of the target that is fooled, and beside it what that costs."""
    pairs = [(s, t) for s, t in distinct(rows, "source", "target") if s != t][:6]
    figure, grid = panels(2 * len(pairs), width, 1.6, across=2)
    for fooled, quality, (source, target) in zip(grid[::2], grid[1::2], pairs, strict=True):
        for number, attack in enumerate(distinct(rows, "attack")):
            line = where(rows, source=source, target=target, attack=attack)
            margins = [row["margin"] for row in line]
            with_intervals(fooled, margins, [row["fooled"] for row in line], attack, number)
            quality.plot(margins, [row["median_psnr"] for row in line], **line_style(number))
        fooled.set(title=f"{source} → {target}", xlabel="margin", ylabel="target fooled, %")
        quality.set(xlabel="margin", ylabel="median PSNR, dB")
    shared_legend(figure)
    return figure


def rdfs_against_k(
    clean: Sequence[Row], attacked: Sequence[Row], width: float, *, errors: bool = False
) -> Figure:
    """A panel for each margin and detector, at one kind of threshold.

    With `errors`, it shows the share that is wrong, and both kinds of clean error.
    """
    shown = _complement if errors else dict
    detectors, attacks = distinct(clean, "detector"), distinct(attacked, "attack")
    cases = [(m, d) for m in sorted(distinct(attacked, "margin")) or [None] for d in detectors]
    across = len(detectors) if 1 < len(detectors) <= 4 else 3
    figure, grid = panels(len(cases), width, 1.75, across, sharey=True)
    for axes, (margin, detector) in zip(grid, cases, strict=True):
        heads = [row for row in where(clean, detector=detector) if row["k"]]
        sizes = [row["k"] for row in heads]
        if errors:
            missed = [shown(row["detection"]) for row in heads]
            with_intervals(axes, sizes, missed, "missed, clean", None)
            alarms = [100 * row["false_alarms"]["value"] for row in heads]
            axes.plot(sizes, alarms, label="false alarms", color="grey", linestyle=":")
        else:
            with_intervals(axes, sizes, [row["accuracy"] for row in heads], "clean, balanced", None)
        for number, attack in enumerate(attacks):
            if trial := where(attacked, detector=detector, attack=attack, margin=margin):
                rates = [shown(only(trial, k=k)["accuracy"]) for k in sizes]
                with_intervals(axes, sizes, rates, attack, number)
        log_axis(axes, sizes, ["N" if row["head"] == "control" else row["k"] for row in heads])
        title = detector if margin is None else f"{detector}\nmargin {margin:g}"
        axes.set(title=title, ylim=(-3, 103))
    label_edges(grid, "K, features kept", "wrong, %" if errors else "accuracy, %")
    shared_legend(figure)
    return figure


def _complement(rate: Row) -> Row:
    return {"value": 1 - rate["value"], "low": 1 - rate["high"], "high": 1 - rate["low"]}
