"""Puts an audit's files in their folder."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rdfs.core.disk.files import (
    PathLike,
    encode_csv,
    encode_text,
    to_json,
)
from rdfs.core.disk.outputs import OutputFolder
from rdfs.report.figures import band, panels, shared_legend
from rdfs.report.rows import Row, distinct, flatten, where
from rdfs.report.writer import render, save_figure

AUDIT_FORMAT = 1
AUDIT_FILES = ("report.html", "results.json", "curves.csv", "curves.pdf", "curves.png")
_AXES = {
    "hide": "manipulated patches still caught, %",
    "frame": "pristine patches still cleared, %",
}


def check_audit_folder(folder: Path, inputs: Iterable[PathLike], *, force: bool) -> None:
    """An early check. Whether unfinished files are this run's shows once its data is read."""
    OutputFolder(folder, None, force=force).check(AUDIT_FILES, inputs)


def write_audit(
    results: dict[str, Any], methods: Mapping[str, str], folder: OutputFolder | None
) -> dict[str, Any]:
    """Write every file if there is a folder, and return what results.json holds.

    `methods` says what each attacker of the curves does.
    """
    text = to_json({"format": AUDIT_FORMAT, **results}, indent=1)
    if folder:
        folder.write("curves.csv", encode_csv(map(flatten, results["curves"])))
        picture = save_figure(_security_curves, results["curves"], folder, "curves")
        page = render("audit.html", **results, picture=picture, caption=_caption, methods=methods)
        folder.write("report.html", encode_text(page))
        folder.write("results.json", encode_text(text))
    return json.loads(text)


def _caption(direction: str) -> str:
    return _AXES.get(direction, f"patches that withstand ({direction}), %")


def _security_curves(rows: Sequence[Row]) -> Figure:
    directions, attackers = distinct(rows, "direction"), distinct(rows, "attacker")
    budgets = distinct(rows, "psnr")
    figure, (line,) = panels(1, len(directions), 4.2, 3.4, sharey=True)
    for axes, direction in zip(line, directions, strict=True):
        for number, attacker in enumerate(attackers):
            curve = where(rows, direction=direction, attacker=attacker)
            if len(curve) == len(budgets):
                rates, worst = [row["right"] for row in curve], attacker == "worst case"
                band(axes, range(len(budgets)), rates, attacker, None if worst else number)
        axes.set_xticks(range(len(budgets)), [f"{b:g}" if b else "none" for b in budgets])
        axes.set(xlabel="attacker's budget, dB of PSNR", ylabel=_caption(direction), ylim=(-2, 102))
        axes.grid(alpha=0.25)
    shared_legend(figure)
    return figure
