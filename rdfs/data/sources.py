"""Lists the source photos of a data set, and checks them from their headers alone."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from rdfs.core.disk.files import PathLike
from rdfs.core.disk.journal import stamp
from rdfs.core.errors import InputError
from rdfs.core.progress import log
from rdfs.data.cache import Reader, Record, read_all
from rdfs.data.layouts import labelled_groups
from rdfs.imaging.finding import find_images, name_in, natural_order
from rdfs.imaging.images import Compression, Pixels, read_compression


@dataclass
class Source:
    """One photo. `files` maps each of its files to the classes that are made from it."""

    name: str
    files: dict[Path, tuple[int, ...]]
    draws: int = 1


@dataclass
class Skipped:
    """The files left out, with the reason. `unreadable` ones count as failed input."""

    reasons: dict[Path, str] = field(default_factory=dict)
    unreadable: list[Path] = field(default_factory=list)

    def unusable(self, path: Path, reason: str) -> None:
        self.reasons[path] = reason
        log.warning("skipping %s: %s", path, reason)

    def failed(self, path: Path, error: InputError) -> None:
        self.reasons[path] = str(error)
        self.unreadable.append(path)
        log.warning("%s (skipped)", error)


def list_photos(roots: Sequence[PathLike], skipped: Skipped) -> list[list[Source]]:
    """Photos from which the task makes both classes: each folder's, and then the single files."""
    files = {Path(root).absolute() for root in roots if Path(root).is_file()}
    searches: list[tuple[PathLike, Sequence[Path]]] = [
        (root, ()) for root in roots if not Path(root).is_file()
    ]
    if files:
        common = os.path.commonpath([file.parent for file in files])
        searches.append((common, sorted(files, key=lambda file: natural_order(file.as_posix()))))
    return [
        [Source(name_in(folder, path), {path: (0, 1)}) for path in _headers(folder, skipped, paths)]
        for folder, paths in searches
    ]


def list_pairs(
    pristine: PathLike, manipulated: PathLike, skipped: Skipped, *, check_formats: bool
) -> list[Source]:
    """Ready-made classes. Files whose names differ only in the suffix are one photo."""
    headers = [_headers(pristine, skipped), _headers(manipulated, skipped)]
    if shared := {path.resolve() for path in headers[0]} & {path.resolve() for path in headers[1]}:
        raise InputError(f"{min(shared)} is in both classes; give two separate folders")
    if check_formats:
        _refuse_format_cue(list(headers[0].values()), list(headers[1].values()))
    sources: dict[str, Source] = {}
    for label, folder in enumerate((pristine, manipulated)):
        for path in headers[label]:
            name = name_in(folder, path)
            source = sources.setdefault(name.removesuffix(path.suffix), Source(name, {}))
            source.files[path] = (label,)
    return sorted(sources.values(), key=lambda source: natural_order(source.name))


def list_labelled(folder: PathLike, skipped: Skipped, *, check_formats: bool) -> list[list[Source]]:
    """The subfolders of a set that names its own classes; or nothing, if it is not one."""
    if not (groups := labelled_groups(folder)):
        return []
    headers = _headers(folder, skipped, [path for paths in groups.values() for path in paths])
    sources, stored = [], (list[Compression](), list[Compression]())
    for (label, _), paths in groups.items():
        readable = [path for path in paths if path in headers]
        sources.append([Source(name_in(folder, path), {path: (label,)}) for path in readable])
        stored[label].extend(headers[path] for path in readable)
    if check_formats:
        _refuse_format_cue(*stored)
    return sources


def _headers(
    folder: PathLike, skipped: Skipped, paths: Sequence[Path] = ()
) -> dict[Path, Compression]:
    keys = {path: stamp(path) for path in paths or find_images(folder)}
    readers = {key: Reader(partial(_header, path)) for path, key in keys.items()}
    records, _ = read_all(Path(folder).resolve(), readers, 0, "listing images")
    headers, errors = {}, {}
    for path, key in keys.items():
        if "error" in records[key]:
            errors[path] = InputError(records[key]["error"])
        else:
            headers[path] = Compression(*records[key]["compression"])
    if not headers:
        raise InputError(f"{folder} holds no readable image: {next(iter(errors.values()))}")
    for path, failure in errors.items():
        skipped.failed(path, failure)
    return headers


def _header(path: Path) -> tuple[Record, list[Pixels]]:
    try:
        return {"compression": astuple(read_compression(path))}, []
    except InputError as error:
        return {"error": str(error)}, []


def _refuse_format_cue(pristine: Sequence[Compression], manipulated: Sequence[Compression]) -> None:
    """Refuse classes that their compression alone tells apart."""
    from scipy.stats import ks_2samp

    rank = {kind: index for index, kind in enumerate(sorted({*pristine, *manipulated}))}
    test = ks_2samp([rank[kind] for kind in pristine], [rank[kind] for kind in manipulated])
    if np.isclose(test.statistic, 1) or (test.statistic > 0.15 and test.pvalue < 0.01):
        usual = [Counter(kinds).most_common(1)[0][0] for kinds in (pristine, manipulated)]
        raise InputError(
            f"the classes are stored differently (pristine most often {usual[0]}, manipulated "
            f"{usual[1]}), so a detector would learn the format; save both alike, or pass "
            "--allow-format-cue if the format is what you want to detect"
        )
