"""Boxes around faces, from the user's text or file."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from rdfs.core.disk.files import PathLike, read_text
from rdfs.core.disk.tables import csv_rows
from rdfs.core.errors import InputError, UsageError, first_line, require
from rdfs.core.progress import log
from rdfs.imaging.finding import as_typed
from rdfs.imaging.images import Pixels

MAX_FACES = 64
_COLUMNS = ("image", "x", "y", "width", "height")
_SMALLEST = 8


class Box(NamedTuple):
    """In pixels of the upright photo, from its top left corner."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def of(cls, values: str | Sequence[Any]) -> "Box":
        """From four numbers, or the text `x,y,width,height`."""
        parts = re.split(r"[,\s]+", values.strip()) if isinstance(values, str) else values
        try:
            box = cls(*(round(float(str(part).replace(",", "."))) for part in parts))
        except (TypeError, ValueError, OverflowError):
            raise UsageError(
                f"a face box is four numbers, x,y,width,height; got {values}"
            ) from None
        require(min(box[2:]) >= _SMALLEST, f"the box {values} is under {_SMALLEST} pixels a side")
        return box

    def crop(self, image: Pixels) -> Pixels:
        """What lies inside the image; that must be at least half of the box."""
        rows = slice(max(self.y, 0), max(self.y + self.height, 0))
        part = image[rows, max(self.x, 0) : max(self.x + self.width, 0)]
        if 2 * part.shape[0] * part.shape[1] < self.width * self.height:
            size = f"{image.shape[1]}×{image.shape[0]}"
            raise InputError(f"the face box {tuple(self)} lies outside the {size} image")
        return part


@dataclass(frozen=True)
class BoxList:
    """Face boxes by image. A name is a file's name, or any longer end of its path."""

    boxes: Mapping[tuple[str, ...], list[Box]]

    @classmethod
    def read(cls, path: PathLike) -> "BoxList":
        """A CSV file with the columns image, x, y, width and height; or JSON of the same."""
        boxes, text = defaultdict(list), read_text(path)
        try:
            require(text.strip(), "it is empty")
            rows = _json_rows(text) if text.lstrip()[0] in "[{" else _csv_rows(text)
            for place, row in rows.items():
                try:
                    name, *box = (row[column] for column in _COLUMNS)
                    file = PureWindowsPath(as_typed(name.strip()))
                    require(file.suffix, f"{name!r} is not the name of an image with its suffix")
                    boxes[file.parts].append(Box.of(box))
                except (ValueError, TypeError, AttributeError) as error:
                    raise ValueError(f"{place}: {first_line(error)}") from None
        except KeyError as error:
            raise InputError(
                f"{path} lacks the column {error}: it needs {', '.join(_COLUMNS)}"
            ) from None
        except (ValueError, TypeError, AttributeError, RecursionError, csv.Error) as error:
            raise InputError(f"cannot read the face boxes in {path}: {first_line(error)}") from None
        return cls(boxes)

    def of(self, image: Path) -> list[Box] | None:
        parts = Path(as_typed(str(image.absolute()))).parts
        return next(
            (self.boxes[parts[n:]] for n in range(len(parts)) if parts[n:] in self.boxes), None
        )


def _json_rows(text: str) -> dict[str, Mapping[str, Any]]:
    """Each row under its place in the file."""
    data = json.loads(text)
    if isinstance(data, list):
        return {f"entry {number}": row for number, row in enumerate(data, 1)}
    rows: dict[str, Mapping[str, Any]] = {}
    for name, boxes in data.items():
        for number, box in enumerate(boxes, 1):
            place = f"box {number} of {name}"
            require(isinstance(box, str | list), f"{place} is not a list of four numbers")
            values = re.split(r"[,\s]+", box.strip()) if isinstance(box, str) else box
            require(len(values) == 4, f"{place} is not a list of four numbers")
            rows[place] = dict(zip(_COLUMNS, (name, *values), strict=True))
    return rows


def _csv_rows(text: str) -> dict[str, Mapping[str, Any]]:
    # A title, or Excel's "sep=;", may stand above the header.
    start = re.search(r"^(?=.*\bimage\b).*\bx\b", text, re.I | re.M)
    above, text = (text[: start.start()], text[start.start() :]) if start else ("", text)
    rows: dict[str, Mapping[str, Any]] = {**csv_rows(text, above.count("\n"))}
    # A spreadsheet's last row may be a total, in any language. It names no file.
    if len(rows) > 1 and "." not in rows[last := next(reversed(rows))].get("image", "."):
        log.warning("passing over %s of the face boxes, which names no image file", last)
        del rows[last]
    marked = [
        (place, cell)
        for place, row in rows.items()
        for column in _COLUMNS[1:]
        if re.search("[.,]", cell := row.get(column, "").strip())
    ]
    if marked and all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell) for _, cell in marked):
        place, cell = marked[0]
        raise ValueError(
            f"{place}: {cell} may be thousands or a fraction; write plain whole numbers"
        )
    return rows
