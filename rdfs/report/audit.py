"""Puts an audit's files in their folder."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rdfs.core.disk.files import PathLike, encode_csv, encode_text, to_json
from rdfs.core.disk.outputs import OutputFolder
from rdfs.report.figures import label_edges, panels, shared_legend, with_intervals
from rdfs.report.pages import render
from rdfs.report.rows import Row, distinct, flatten, where
from rdfs.report.tables import Table
from rdfs.report.writer import figure_files, parse_results, save_figure, save_latex

AUDIT_FORMAT = 1
DRAWN_FILES = (
    "report.html",
    "curves.csv",
    "photos.csv",
    "curves.png",
    "tables.tex",
    *figure_files("curves"),
)
AUDIT_FILES = ("results.json", *DRAWN_FILES)
_OF_PHOTOS = {"caught": "flagged", "not_flagged": "not flagged", "cleared": "cleared"}


def check_audit_folder(folder: Path, inputs: Iterable[PathLike], *, force: bool) -> None:
    """An early check. Whether unfinished files are this run's shows once its data is read."""
    OutputFolder(folder, None, force=force).check(AUDIT_FILES, inputs)


def write_audit(results: dict[str, Any], folder: OutputFolder | None) -> dict[str, Any]:
    """Write every file if there is a folder, and return what results.json holds."""
    text = to_json({"format": AUDIT_FORMAT, **results}, indent=1)
    if folder:
        draw_audit(parse_results(text), folder)
        folder.write("results.json", encode_text(text))
    return json.loads(text)


def draw_audit(results: Row, folder: OutputFolder) -> None:
    # Results of an audit of patches alone may lack these.
    results = {"photos": None, "attackers": {}} | results
    photos = [{key: row[key] for key in ("psnr", *_OF_PHOTOS)} for row in _photo_curve(results)]
    folder.write("curves.csv", encode_csv(map(flatten, results["curves"])))
    folder.write("photos.csv", encode_csv(map(flatten, photos)))
    picture, tables = (
        save_figure(partial(_curves, results), folder, "curves"),
        [*tables_of(results)],
    )
    folder.write("curves.png", picture)
    save_latex(tables, folder, "tables.tex")
    page = render("audit.html", results=results, picture=picture, tables=tables)
    folder.write("report.html", encode_text(page))


def tables_of(results: Row) -> Iterator[Table]:
    if curve := _photo_curve(results):
        cells = [[words, *(row[key] for row in curve)] for key, words in _OF_PHOTOS.items()]
        header = ["photos", *_budgets(curve)]
        yield Table("photos", "The verdict on manipulated photos, under attack.", header, cells)
    for direction in distinct(results["curves"], "direction"):
        rows = where(results["curves"], direction=direction)
        cells = []
        for attacker in distinct(rows, "attacker"):
            rates = {row["psnr"]: row["right"] for row in where(rows, attacker=attacker)}
            cells.append([attacker, *map(rates.get, distinct(rows, "psnr"))])
        caption = f"{_measure(results, direction).capitalize()}, by attacker."
        yield Table(direction, caption, ["attacker", *_budgets(rows)], cells)


def _photo_curve(results: Row) -> list[Row]:
    return results["photos"]["curve"] if results.get("photos") else []


def _budgets(rows: Sequence[Row]) -> list[str]:
    return [f"{psnr:g} dB" if psnr else "no attack" for psnr in distinct(rows, "psnr")]


def _measure(results: Row, direction: str) -> str:
    unit = results["about"].get("unit", "patches")
    known = {"hide": f"manipulated {unit} still caught", "frame": f"pristine {unit} still cleared"}
    return known.get(direction, f"{unit} that withstand ({direction})")


def _curves(results: Row, width: float) -> Figure:
    rows, photos = results["curves"], _photo_curve(results)
    directions, attackers = distinct(rows, "direction"), distinct(rows, "attacker")
    budgets = distinct(photos or rows, "psnr")
    places = range(len(budgets))
    figure, grid = panels(bool(photos) + len(directions), width, 2.1, sharey=True)
    if photos:
        with_intervals(grid[0], places, [row["caught"] for row in photos], "worst case", None)
        not_cleared = [100 * (1 - row["cleared"]["value"]) for row in photos]
        grid[0].plot(places, not_cleared, ":", color="grey", label="flagged or undecided")
        grid[0].set_title("manipulated photos still flagged")
    for axes, direction in zip(grid[bool(photos) :], directions, strict=True):
        for number, attacker in enumerate(attackers):
            curve = where(rows, direction=direction, attacker=attacker)
            if len(curve) == len(budgets):
                rates, worst = [row["right"] for row in curve], attacker == "worst case"
                with_intervals(axes, places, rates, attacker, None if worst else number)
        axes.set_title(_measure(results, direction))
    for axes in grid:
        axes.set_xticks(places, [f"{psnr:g}" if psnr else "none" for psnr in budgets])
        axes.set_ylim(-3, 103)
        axes.grid(alpha=0.25)
    label_edges(grid, "attacker's budget, dB of PSNR", "%")
    shared_legend(figure)
    return figure
