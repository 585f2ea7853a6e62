"""Puts a study's files in their folder."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rdfs.core.disk.files import encode_csv, encode_text, safe_name, to_json
from rdfs.core.disk.outputs import OutputFolder
from rdfs.imaging.images import Pixels, encode_png
from rdfs.report import study_figures, study_tables
from rdfs.report.findings import findings_of
from rdfs.report.pages import render
from rdfs.report.rows import Row, distinct, flatten
from rdfs.report.writer import figure_files, parse_results, save_figure, save_latex

RESULTS_FORMAT = 1
EXAMPLES = "examples.json"
# The owner of a study's files. Any study may replace those of an earlier one.
RUN = "study"
_TABLES = (
    *("data", "clean", "confusion", "roc", "attacks", "transfer", "feature_attacks"),
    *("rdfs_clean", "rdfs_attacked"),
)
_SAMPLES = ("clean_scores", "attack_scores", "rdfs_scores")


def write_study(
    about: Row,
    tables: Mapping[str, list[Row]],
    samples: Mapping[str, list[Row]],
    examples: Sequence[Row],
    folder: OutputFolder,
) -> dict[str, Any]:
    """Write every file, and return what results.json holds."""
    results = {"format": RESULTS_FORMAT, "about": about, **tables}
    stored, pictured = parse_results(to_json(results)), [*map(_pictured, examples)]
    files = draw_study(stored, pictured, folder)
    for name, rows in samples.items():
        files.append(f"tables/{name}.csv")
        folder.write(files[-1], encode_csv(map(flatten, rows)))
    # Tables and figures of an earlier run would pass for this one's.
    for name in folder.names() - {*files}:
        if name.startswith(("tables/", "figures/", "latex/")):
            folder.remove(name)
    files.append(EXAMPLES)
    folder.write(EXAMPLES, encode_text(to_json(pictured)))
    text = to_json(results | {"findings": findings_by_task(stored), "files": files}, indent=1)
    folder.write("results.json", encode_text(text))
    return json.loads(text)


def draw_study(results: Row, examples: Sequence[Row], folder: OutputFolder) -> list[str]:
    """Write the page, and all that `results` alone give. Returns the names of the latter."""
    tables, files, pictures, shown = tables_in(results), [], {}, {}
    for name in (name for name in _TABLES if name in results):
        files.append(f"tables/{name}.csv")
        folder.write(files[-1], encode_csv(map(flatten, tables[name])))
    for task in distinct(tables["data"], "task"):
        for kind, draw in study_figures.figures_of(tables, task):
            pictures[task, kind] = save_figure(draw, folder, _figure_stem(task, kind))
            files += figure_files(_figure_stem(task, kind))
        shown[task] = study_tables.tables_of(tables, task)
        for name in dict.fromkeys(table.name for table in shown[task]):
            files.append(_latex_name(task, name))
            save_latex((table for table in shown[task] if table.name == name), folder, files[-1])
    values = {"examples": examples, "pictures": pictures, "findings": findings_by_task(results)}
    page = render("report.html", about=results["about"], rows=tables, tables=shown, **values)
    folder.write("report.html", encode_text(page))
    return files


def tables_in(results: Row) -> dict[str, list[Row]]:
    return {name: results.get(name, []) for name in _TABLES}


def findings_by_task(results: Row) -> dict[str, list[str]]:
    tables, alarms = tables_in(results), results["about"]["false_alarms"]
    return {task: findings_of(tables, task, alarms) for task in distinct(tables["data"], "task")}


def drawn_files(tasks: Iterable[str]) -> list[str]:
    """Every file that `draw_study` may write for these tasks."""
    files = ["report.html", *(f"tables/{name}.csv" for name in _TABLES)]
    for task in tasks:
        files += [_latex_name(task, name) for name in study_tables.NAMES]
        files += [f for kind in study_figures.KINDS for f in figure_files(_figure_stem(task, kind))]
    return files


def report_files(tasks: Iterable[str]) -> list[str]:
    """Every file that the report of these tasks may have."""
    return [*drawn_files(tasks), "results.json", EXAMPLES, *(f"tables/{n}.csv" for n in _SAMPLES)]


def _figure_stem(task: str, kind: str) -> str:
    return f"figures/{safe_name(task)}-{kind}"


def _latex_name(task: str, name: str) -> str:
    return f"latex/{safe_name(task)}-{name}.tex"


def _pictured(example: Row) -> Row:
    """With its pixels before and after, and their amplified change, as PNG files in base 64."""
    before, after = example["before"], example["after"]
    change = after.astype(int) - before
    gain = int(max(1, 127 // max(1, np.abs(change).max())))
    amplified: Pixels = (128 + gain * change).clip(0, 255).astype(np.uint8)
    pngs = [base64.b64encode(encode_png(x)).decode() for x in (before, after, amplified)]
    names = {key: value for key, value in example.items() if key not in ("before", "after")}
    return names | {"pngs": pngs, "gain": gain}
