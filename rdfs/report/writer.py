"""Renders a study's page, and puts its files in their folder."""

import base64
import io
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from rdfs.core.disk.files import (
    encode_csv,
    encode_text,
    safe_name,
    to_json,
)
from rdfs.core.disk.outputs import OutputFolder
from rdfs.imaging.images import Pixels, encode_png
from rdfs.report import figures
from rdfs.report.rows import Row, distinct, flatten, only, where

RESULTS_FORMAT = 1
_TABLES = (
    *("data", "clean", "confusion", "roc", "attacks", "transfer", "feature_attacks"),
    *("rdfs_clean", "rdfs_attacked", "clean_scores", "attack_scores", "rdfs_scores"),
)
_FIGURES = ("roc", "transfer", "margin", "rdfs-equal", "rdfs-own", "rdfs-errors")


def write_report(
    about: Row,
    tables: Mapping[str, list[Row]],
    samples: Mapping[str, list[Row]],
    examples: Sequence[Row],
    folder: OutputFolder,
) -> dict[str, Any]:
    """Write every file, and return what results.json holds."""
    files = []
    for name, rows in {**tables, **samples}.items():
        files.append(f"tables/{name}.csv")
        folder.write(files[-1], encode_csv(map(flatten, rows)))
    pictures, every_table = {}, defaultdict(list, tables)
    with matplotlib.rc_context(figures.STYLE):  # type: ignore[arg-type]
        for task in distinct(tables["data"], "task"):
            for kind, figure in _figures(every_table, task):
                files.append(_figure_name(task, kind))
                encoded = _encoded(figure)
                folder.write(files[-1], encoded["pdf"])
                pictures[task, kind] = encoded["png"]
    folder.write("report.html", encode_text(render_page(about, every_table, examples, pictures)))
    # Tables and figures of an earlier run would pass for this one's.
    for name in folder.names() - {*files}:
        if name.startswith(("tables/", "figures/")):
            folder.remove(name)
    text = to_json({"format": RESULTS_FORMAT, "about": about, **tables, "files": files}, indent=1)
    folder.write("results.json", encode_text(text))
    return json.loads(text)


def report_files(tasks: Iterable[str]) -> list[str]:
    """Every file that the report of these tasks may have."""
    plots = [_figure_name(task, kind) for task in tasks for kind in _FIGURES]
    return ["report.html", "results.json", *(f"tables/{name}.csv" for name in _TABLES), *plots]


def _figure_name(task: str, kind: str) -> str:
    return f"figures/{safe_name(task)}-{kind}.pdf"


def save_figure(
    draw: Callable[[Sequence[Row]], Figure], rows: Sequence[Row], folder: OutputFolder, stem: str
) -> bytes:
    """Draw the rows in the report's style, as a PDF file and a PNG file. Returns the PNG."""
    with matplotlib.rc_context(figures.STYLE):  # type: ignore[arg-type]
        encoded = _encoded(draw(rows))
    for kind, data in encoded.items():
        folder.write(f"{stem}.{kind}", data)
    return encoded["png"]


def _figures(tables: Mapping[str, list[Row]], task: str) -> Iterator[tuple[str, Figure]]:
    if curves := where(tables["roc"], task=task):
        yield "roc", figures.roc(curves)
    if transfer := where(tables["transfer"], task=task):
        yield "transfer", figures.transfer_matrices(transfer)
        if len(distinct(transfer, "margin")) > 2 and len(distinct(transfer, "source")) > 1:
            yield "margin", figures.transfer_against_margin(transfer)
    for threshold in distinct(where(tables["rdfs_clean"], task=task), "threshold"):
        rows = [
            where(tables[name], task=task, threshold=threshold)
            for name in ("rdfs_clean", "rdfs_attacked")
        ]
        yield f"rdfs-{threshold}", figures.rdfs_against_k(*rows)
        if threshold == "own":
            yield "rdfs-errors", figures.rdfs_against_k(*rows, errors=True)


def _encoded(figure: Figure) -> dict[str, bytes]:
    pdf, png = io.BytesIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    # One layout serves both formats, and it is the slow part.
    figure.set_layout_engine("none")
    figure.savefig(png, format="png", dpi=130)
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


def render_page(
    about: Row,
    tables: Mapping[str, list[Row]],
    examples: Sequence[Row],
    pictures: Mapping[tuple[str, str], bytes],
) -> str:
    """`pictures` are PNG files, by task and kind."""
    pictured = [_pictured(row) for row in examples]
    return render("report.html", about=about, tables=tables, examples=pictured, pictures=pictures)


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rdfs.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(where=where, only=only, distinct=distinct, url=_url, number=_number)
    return environment.get_template(template).render(values)


def _pictured(example: Row) -> Row:
    change = example["after"].astype(int) - example["before"]
    gain = max(1, 127 // max(1, np.abs(change).max()))
    amplified: Pixels = (128 + gain * change).clip(0, 255).astype(np.uint8)
    pngs = [encode_png(pixels) for pixels in (example["before"], example["after"], amplified)]
    return example | {"pngs": pngs, "gain": gain}


def _url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _number(value: float, style: str = ".1f") -> str:
    return format(value, style) if math.isfinite(value) else "–"
