"""The theory's plots."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from rdfs.report.figures import label_edges, panels, shared_legend
from rdfs.report.rows import Row, distinct, where


def errors(rows: Sequence[Row], width: float) -> Figure:
    """A row of panels for each kind of features, and a column for each strength of attack."""
    kinds, (_, *alphas) = distinct(rows, "features"), distinct(rows, "alpha")
    figure, grid = panels(len(kinds) * len(alphas), width, 2, min(len(alphas), 3), sharey=True)
    for (row, column), axes in zip(np.ndindex(len(kinds), len(alphas)), grid, strict=True):
        for reduction, style in {"selection": "-", "projection": "--"}.items():
            for words, alpha, colour in (("attacked", alphas[column], "C1"), ("clean", 0, "C0")):
                curve = where(rows, features=kinds[row], reduction=reduction, alpha=alpha)
                sizes, values = ([point[key] for point in curve] for key in ("k", "error"))
                axes.plot(sizes, values, style, color=colour, label=f"random {reduction}, {words}")
        title = f"{kinds[row]} features, α = {alphas[column]:g}"
        axes.set(title=title, ylim=(-0.02, 1.02))
        axes.grid(alpha=0.25)
    label_edges(grid, "k, features kept", "probability of a miss")
    shared_legend(figure)
    return figure


def angles(rows: Sequence[Row], width: float) -> Figure:
    kinds, sizes = distinct(rows, "features"), distinct(rows, "k")
    figure, grid = panels(len(kinds) * len(sizes), width, 1.6, len(sizes), sharex=True)
    for (row, column), axes in zip(np.ndindex(len(kinds), len(sizes)), grid, strict=True):
        values = [point["angle"] for point in where(rows, features=kinds[row], k=sizes[column])]
        axes.hist(values, bins=range(0, 181, 4))
        axes.set_title(f"{kinds[row]}, k = {sizes[column]}")
    figure.supxlabel("angle from the best attack, degrees")
    figure.supylabel("models")
    return figure
