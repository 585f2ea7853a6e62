"""Puts a report's figures, tables and page into a folder."""

import io
import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from rdfs.core.disk.files import encode_text
from rdfs.core.disk.outputs import OutputFolder
from rdfs.report import figures
from rdfs.report.tables import Table

Draw = Callable[[float], Figure]
# JSON has null for a figure that could not be measured.
_MEASURED = ("value", "low", "high", "auc", "median_psnr", "median_snr")


def parse_results(text: str) -> dict[str, Any]:
    """results.json as the figures and tables take it. Every report is drawn from this text."""

    def with_nan(row: dict[str, Any]) -> dict[str, Any]:
        return row | {key: math.nan for key in _MEASURED if row.get(key, 0) is None}

    return json.loads(text, object_hook=with_nan)


def figure_files(stem: str) -> list[str]:
    """A figure's files: two columns wide, and one."""
    return [f"{stem}.pdf", f"{stem}-1col.pdf"]


def save_figure(draw: Draw, folder: OutputFolder, stem: str) -> bytes:
    """Writes its `figure_files`. Returns the wide one as a PNG."""
    png = io.BytesIO()
    with matplotlib.rc_context(figures.STYLE):  # type: ignore[arg-type]
        for name, width in zip(
            figure_files(stem), (figures.TWO_COLUMNS, figures.ONE_COLUMN), strict=True
        ):
            figure, pdf = draw(width), io.BytesIO()
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            folder.write(name, pdf.getvalue())
            if width == figures.TWO_COLUMNS:
                # One layout serves both formats, and it is the slow part.
                figure.set_layout_engine("none")
                figure.savefig(png, format="png", dpi=200)
    return png.getvalue()


def save_latex(tables: Iterable[Table], folder: OutputFolder, name: str) -> None:
    folder.write(name, encode_text("\n".join(table.as_latex() for table in tables)))
