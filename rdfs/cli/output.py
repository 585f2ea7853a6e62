"""Prints results, as text or as JSON."""

import sys
from collections.abc import Sequence
from typing import Any

from rdfs.core.disk.files import to_json


def show(result: Any, text: str, as_json: bool) -> None:
    # A file name may have characters that the console lacks, or be no valid Unicode at all.
    encoding = sys.stdout.encoding or "utf-8"
    printable = text.encode(encoding, "backslashreplace").decode(encoding)
    print(to_json(result) if as_json else printable, flush=True)


def table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
