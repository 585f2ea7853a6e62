"""Lists the source photos of a data set, and checks them from their headers alone."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rdfs.core.classes import CLASS_NAMES
from rdfs.core.disk.files import PathLike
from rdfs.core.disk.journal import stamp
from rdfs.core.errors import InputError
from rdfs.core.progress import log
from rdfs.data.cache import Reader, Record, read_all
from rdfs.data.layouts import labelled_groups, scene_of
from rdfs.imaging.finding import find_images, name_in, natural_order
from rdfs.imaging.images import Compression, Pixels, read_compression, read_size


@dataclass
class Source:
    """One photo. `files` maps each of its files to the classes that are made from it."""

    name: str
    files: dict[Path, tuple[int, ...]]
    draws: int = 1
    group: str = ""

    @property
    def scene(self) -> str:
        """Equal for photos that their names, or the user, say belong together."""
        return f"\0{self.group}" if self.group else scene_of(self.name)


class Header(NamedTuple):
    """How a file is stored, and its shorter and longer side."""

    compression: Compression
    size: tuple[int, int]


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


def list_photos(roots: Sequence[PathLike], skipped: Skipped, classes: int) -> list[list[Source]]:
    """Photos that the task makes all classes of: each folder's, and then the single files."""
    files = {Path(root).absolute() for root in roots if Path(root).is_file()}
    searches: list[tuple[PathLike, Sequence[Path]]] = [
        (root, ()) for root in roots if not Path(root).is_file()
    ]
    if files:
        common = os.path.commonpath([file.parent for file in files])
        searches.append((common, sorted(files, key=lambda file: natural_order(file.as_posix()))))
    return [
        [
            Source(name_in(folder, path), {path: (*range(classes),)})
            for path in read_headers(folder, skipped, paths)
        ]
        for folder, paths in searches
    ]


def list_pairs(
    pristine: PathLike, manipulated: PathLike, skipped: Skipped, *, check_formats: bool
) -> list[Source]:
    """Ready-made classes. Files whose names differ only in the suffix are one photo."""
    headers = [read_headers(pristine, skipped), read_headers(manipulated, skipped)]
    if shared := {path.resolve() for path in headers[0]} & {path.resolve() for path in headers[1]}:
        raise InputError(f"{min(shared)} is in both classes; give two separate folders")
    if check_formats:
        refuse_cues(CLASS_NAMES, [[*found.values()] for found in headers])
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
    headers = read_headers(folder, skipped, [path for paths in groups.values() for path in paths])
    sources, stored = [], (list[Header](), list[Header]())
    for (label, _), paths in groups.items():
        readable = [path for path in paths if path in headers]
        sources.append([Source(name_in(folder, path), {path: (label,)}) for path in readable])
        stored[label].extend(headers[path] for path in readable)
    if check_formats:
        refuse_cues(CLASS_NAMES, stored)
    return sources


def read_headers(
    folder: PathLike, skipped: Skipped, paths: Sequence[Path] = ()
) -> dict[Path, Header]:
    keys = {path: stamp(path) for path in paths or find_images(folder)}
    readers = {key: Reader(partial(_header, path)) for path, key in keys.items()}
    records, _ = read_all(Path(folder).resolve(), readers, 0, "listing images")
    headers, errors = {}, {}
    for path, key in keys.items():
        if "error" in records[key]:
            errors[path] = InputError(records[key]["error"])
        else:
            stored, (shorter, longer) = records[key]["compression"], records[key]["size"]
            headers[path] = Header(Compression(*stored), (shorter, longer))
    if not headers:
        raise InputError(f"{folder} holds no readable image: {next(iter(errors.values()))}")
    for path, failure in errors.items():
        skipped.failed(path, failure)
    return headers


def _header(path: Path) -> tuple[Record, list[Pixels]]:
    try:
        return {"compression": astuple(read_compression(path)), "size": read_size(path)}, []
    except InputError as error:
        return {"error": str(error)}, []


def refuse_cues(
    classes: Sequence[str], headers: Sequence[Sequence[Header]], *, sizes: bool = False
) -> None:
    """Refuse classes that their compression alone tells apart; or, with `sizes`, their size."""
    for name, others in zip(classes[1:], headers[1:], strict=True):
        pair = (headers[0], others)
        if usual := _if_unlike(*([header.compression for header in found] for found in pair)):
            raise InputError(
                f"the classes are stored differently ({classes[0]} most often {usual[0]}, {name} "
                f"{usual[1]}), so a detector would learn the format; save both alike, or pass "
                "--allow-format-cue if the format is what you want to detect"
            )
        if sizes and (usual := _if_unlike(*([header.size for header in found] for found in pair))):
            first, second = ("{1}×{0}".format(*size) for size in usual)
            raise InputError(
                f"the classes differ in size ({classes[0]} most often {first}, {name} {second}), "
                "so a detector would learn the traces of resizing; crop both alike, or pass "
                "--allow-format-cue"
            )


def _if_unlike(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """The most common value of each, if the two samples differ; otherwise nothing."""
    if len({*first, *second}) == 1:
        return []
    from scipy.stats import ks_2samp

    rank = {kind: index for index, kind in enumerate(sorted({*first, *second}))}
    test = ks_2samp([rank[kind] for kind in first], [rank[kind] for kind in second])
    if np.isclose(test.statistic, 1) or (test.statistic > 0.15 and test.pvalue < 0.01):
        return [Counter(kinds).most_common(1)[0][0] for kinds in (first, second)]
    return []
