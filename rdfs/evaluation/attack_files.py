"""Attacks a folder of image files, and writes PNG files and a table."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from rdfs.attacks import Attack
from rdfs.core.classes import CLASS_NAMES, DIRECTIONS
from rdfs.core.disk.files import PathLike, encode_csv
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import InputError, look_up
from rdfs.core.identity import description_of
from rdfs.core.progress import log, progress
from rdfs.evaluation.folders import Row, png_outputs, read_ahead
from rdfs.evaluation.photo_attacks import attack_photos
from rdfs.imaging.finding import find_images, name_in
from rdfs.imaging.images import Pixels, copy_as_png, encode_png, image_hash, to_grey, with_channels
from rdfs.imaging.scenes import group_scenes, signature_of
from rdfs.imaging.tasks import Task, recorded
from rdfs.metrics.rates import Rate, rate
from rdfs.models import Detector

# Small files are attacked together, until they hold this many pixels.
_GROUP_PIXELS = 2**21
_COLUMNS = (
    "path",
    "output",
    "success",
    "misclassified",
    "psnr",
    "margin",
    "patches",
    "survival",
    "verdict",
    "error",
    "before",
)


@dataclass(frozen=True)
class AttackedFiles:
    """The outcome for a folder. `success` counts the images that had the right verdict before."""

    success: Rate
    median_psnr: float
    files: list[Row]

    def __str__(self) -> str:
        lines = []
        if self.success.count:
            quality = (
                f", at a median PSNR of {self.median_psnr:.1f} dB" if self.success.value else ""
            )
            lines.append(f"fooled on {self.success} of {self.success.count} images{quality}")
        if already := sum(bool(row["misclassified"]) for row in self.files):
            lines.append(
                f"{already} images had the wanted verdict already, and are copied unchanged; "
                "to manipulate pristine photos first, pass --manipulate"
            )
        if undecided := sum(row["before"] == "undecided" for row in self.files):
            lines.append(
                f"{undecided} images were undecided, so they are not counted and are copied "
                "unchanged; rdfs detect gives the reasons"
            )
        return "\n".join(lines) or "no image could be attacked"


def attack_files(
    detector: Detector,
    images: PathLike,
    attack: Attack,
    *,
    out: Path,
    direction: str = "hide",
    manipulate: bool = False,
    force: bool = False,
    inputs: Iterable[PathLike] = (),
) -> AttackedFiles:
    """Attack each image in a folder, and write it with a row of attack.csv.

    With `manipulate`, each image is first given the detector's own channels and task.
    """
    info, label = detector.info, look_up("direction", direction, DIRECTIONS)
    steps = (info.task, info.first, info.then)
    task = (
        Task.parse(*(recorded(step, "a tool of your own") for step in steps))
        if manipulate
        else None
    )
    names = {path: name_in(images, path) for path in find_images(images)}
    job = (description_of(attack), direction, manipulate)
    run = fingerprint(detector.fingerprint(), Path(images).resolve(), *job)
    with png_outputs(names, out, run, force=force, also=["attack.csv"], inputs=inputs) as outputs:
        rows = {path: outputs.finished(path) for path in names}
        todo = [path for path, row in rows.items() if row is None]
        group: dict[Path, Pixels] = {}
        photos = read_ahead(todo, colour=not task or info.input.channels == 3)
        for path, pixels in progress(photos, "attacking", "image", total=len(todo)):
            if task and not isinstance(pixels, InputError):
                seed = (attack.seed, int(image_hash(to_grey(pixels)), 16), 0)
                (pixels,) = task.make(with_channels(pixels, info.input.channels), seed, [label])
            if isinstance(pixels, InputError):
                rows[path] = _failed(pixels)
            elif min(pixels.shape[:2]) < info.input.min_side:
                rows[path] = _failed(
                    InputError(f"cannot attack {path}: it is smaller than a patch")
                )
            else:
                group[path] = pixels
            if group and (path == todo[-1] or sum(p.size for p in group.values()) >= _GROUP_PIXELS):
                outcomes = attack_photos(detector, [*group.values()], attack, direction=direction)
                for source, outcome in zip(group, outcomes, strict=True):
                    unchanged = outcome.psnr == math.inf and not task
                    png = copy_as_png(source) if unchanged else encode_png(outcome.pixels)
                    row = {key: value for key, value in vars(outcome).items() if key in _COLUMNS}
                    rows[source] = row = row | {"signature": signature_of(to_grey(group[source]))}
                    outputs.write(source, png, row)
                group.clear()
        done = [row or {} for row in rows.values()]
        table = [_complete(path, outputs.path_of(path), rows[path] or {}) for path in rows]
        outputs.folder.write("attack.csv", encode_csv(table))
    scenes = group_scenes([row.get("signature", "") for row in done])
    return _summary(table, scenes, CLASS_NAMES[label])


def _failed(error: InputError) -> Row:
    log.warning("%s", error)
    return {"output": None, "error": str(error)}


def _complete(image: Path, output: Path, row: Row) -> Row:
    paths = {"path": str(image), "output": str(output)}
    return {column: (paths | row).get(column) for column in _COLUMNS}


def _summary(rows: list[Row], scenes: np.ndarray, truth: str) -> AttackedFiles:
    counted = [row["before"] == truth for row in rows]
    success = rate([bool(row["success"]) for row in rows], scenes, counted)
    qualities = [row["psnr"] for row in rows if row["success"]]
    return AttackedFiles(success, median(qualities) if qualities else math.nan, rows)
