"""Lists labelled images: from a folder for each class, from a CSV file, or from pairs."""

import csv
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rdfs.core.classes import is_pristine_name
from rdfs.core.disk.files import PathLike, read_text
from rdfs.core.disk.tables import csv_rows
from rdfs.core.errors import InputError, UsageError, first_line
from rdfs.imaging.finding import find_images, subfolders_of

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# The names that each column of a CSV file may have.
_COLUMNS = {
    "path": (
        "path",
        "file",
        "filename",
        "filepath",
        "file_name",
        "file_path",
        "image",
        "image_path",
    ),
    "class": ("class", "label", "target", "category"),
    "part": ("part", "split", "set", "subset"),
    "group": ("group", "scene", "video", "subject"),
}


class Item(NamedTuple):
    """One image and the name of its class. Its part and its group may be left empty."""

    path: Path
    label: str
    part: str = ""
    group: str = ""


def is_table(source: PathLike) -> bool:
    return Path(source).suffix.lower() in (".csv", ".tsv") and not Path(source).is_dir()


def names_its_classes(source: PathLike, *, needs_pristine: bool) -> bool:
    """Whether this is a CSV file, or a folder of folders that can be taken for classes."""
    if is_table(source) or not Path(source).is_dir():
        return is_table(source)
    names = {folder.name for root in _part_folders(Path(source)) for folder in _classes_in(root)}
    return len(names) > 1 and (not needs_pristine or any(map(is_pristine_name, names)))


def from_folder(root: Path) -> list[Item]:
    """A folder for each class, with or without folders for the parts above them."""
    if not root.is_dir():
        raise InputError(f"{root} does not exist; give a folder of classes, or a CSV file")
    items = [
        Item(path, folder.name, part)
        for parent, part in _part_folders(root).items()
        for folder in _classes_in(parent)
        for path in find_images(folder)
    ]
    if len({item.label for item in items}) < 2:
        raise InputError(f"{root} needs a folder for each class, such as real/ and fake/")
    return items


def from_folders(folders: Mapping[str, PathLike]) -> list[Item]:
    return [Item(path, name) for name, folder in folders.items() for path in find_images(folder)]


def from_table(table: Path) -> list[Item]:
    """Paths start from the table's own folder."""
    # Excel's "sep=;" may stand above the header.
    text = read_text(table)
    above = re.match(r'\s*("?sep=.*\n\s*)?', text)
    assert above
    try:
        rows = csv_rows(text[above.end() :], above[0].count("\n"))
    except csv.Error as error:
        raise InputError(f"cannot read {table}: {first_line(error)}") from None
    header = next(iter(rows.values()), {})
    columns = {key: next((n for n in names if n in header), "") for key, names in _COLUMNS.items()}
    if not (columns["path"] and columns["class"]):
        raise InputError(f"{table} needs a header with the columns path and class, and rows below")
    items = []
    for place, row in rows.items():
        name, label, part, group = (row[c].strip() if c else "" for c in columns.values())
        path = table.parent / name
        path = path if path.is_file() else table.parent / name.replace("\\", "/")
        if not path.is_file():
            raise InputError(f"{table}, {place}: there is no file {path}")
        if not label:
            raise InputError(f"{table}, {place}: {name} has no class")
        if columns["part"] and part.casefold() not in _PARTS:
            raise InputError(f"{table}, {place}: the part is train, val or test, not {part!r}")
        items.append(Item(path, label, _PARTS.get(part.casefold(), ""), group))
    return items


def from_pairs(pairs: Iterable[Any]) -> list[Item]:
    items = []
    for pair in pairs:
        match pair:
            case (str() | os.PathLike() as path, label):
                if not Path(path).is_file():
                    raise InputError(f"there is no file {path}")
                items.append(Item(Path(path), str(label)))
            case _:
                raise UsageError(f"each pair is a path and a class, not {pair!r:.60}")
    return items


def _part_folders(root: Path) -> dict[Path, str]:
    found = {folder: _PARTS.get(folder.name.casefold(), "") for folder in subfolders_of(root)}
    return {folder: part for folder, part in found.items() if part} or {root: ""}


def _classes_in(folder: Path) -> list[Path]:
    return [path for path in subfolders_of(folder) if path.name.casefold() not in ("mask", "masks")]
