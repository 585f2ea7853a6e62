"""One table, as a page, a paper and a terminal each show it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rdfs.report.rows import Row

# Text; a rate or a gain, with its interval; or nothing.
Cell = str | Row | None

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # In braces, so that none is taken for an argument of the line break before it.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\t": " "}
    | {"→": r"$\rightarrow$", "×": r"$\times$", "–": "--"}
)
# With T1 fonts, pdfLaTeX knows no other letters.
_UNKNOWN_TO_LATEX = re.compile("[^ -~À-ÖØ-öø-ÿĂ-ćČ-đĘ-ěĞğĹĺĽľŁ-ńŇňŐ-ŕŘ-śŞ-ťŮ-űŸ-ž]")


@dataclass(frozen=True)
class Table:
    """`name` is its part of a file name. The first `names` columns say what each row is about."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    names: int = 1

    def as_latex(self) -> str:
        counts = [cell["count"] for row in self.rows for cell in row if isinstance(cell, dict)]
        sizes = " to ".join(map(str, sorted({min(counts, default=0), max(counts, default=0)})))
        caption = f"{self.caption} Rates are in percent, with 95% intervals, of {sizes} samples."
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        lines = [
            r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}.",
            rf"\begin{{table*}}\centering\small\caption{{{_latex(caption)}}}",
            r"\renewcommand{\arraystretch}{1.25}\setlength{\tabcolsep}{4pt}",
            rf"\begin{{tabular}}{{{'l' * self.names}{'r' * (len(self.header) - self.names)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}\end{table*}",
        ]
        return "\n".join(lines) + "\n"

    def as_text(self) -> list[list[str]]:
        """Its cells for a terminal, without the intervals."""
        return [
            [percent(cell) if isinstance(cell, dict) else cell or "" for cell in row]
            for row in (self.header, *self.rows)
        ]


def percent(rate: Row) -> str:
    if not (rate["count"] and math.isfinite(rate["value"])):
        return "–"
    return format(100 * rate["value"], "+.1f" if rate.get("is_gain") else ".1f")


def number(value: float, style: str = ".1f") -> str:
    return format(value, style) if math.isfinite(value) else "–"


def _latex(cell: Cell) -> str:
    if not isinstance(cell, dict):
        text = (cell or "").translate(_LATEX)
        return _UNKNOWN_TO_LATEX.sub(lambda found: f"(U+{ord(found[0]):04X})", text)
    if not cell["count"] or not math.isfinite(cell["high"] - cell["low"]):
        return percent(cell).translate(_LATEX)
    above, below = 100 * (cell["high"] - cell["value"]), 100 * (cell["value"] - cell["low"])
    return f"${percent(cell)}^{{+{abs(above):.1f}}}_{{-{abs(below):.1f}}}$"
