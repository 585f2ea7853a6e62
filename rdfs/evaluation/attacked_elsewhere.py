"""Scores images that another tool has attacked, by the rules of our own attacks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from torch import nn

from rdfs.core.classes import CLASS_NAMES, DIRECTIONS
from rdfs.core.disk.files import PathLike
from rdfs.core.errors import InputError, require
from rdfs.core.goals import FRAME, HIDE, TARGETED, UNTARGETED, check_direction
from rdfs.core.progress import log, progress
from rdfs.evaluation.folders import Row, read_ahead
from rdfs.imaging.finding import as_typed, find_images, name_in
from rdfs.imaging.image_list import as_batch
from rdfs.imaging.images import Pixels, image_hash, to_grey, with_channels
from rdfs.imaging.scenes import group_scenes, signature_of
from rdfs.metrics.distortion import photo_psnr
from rdfs.metrics.rates import Rate, rate
from rdfs.models.detector import photos_seen_by
from rdfs.models.photo.base import PhotoDetector
from rdfs.models.scoring import run_batched


@dataclass(frozen=True)
class FileTransfer:
    """How often attacked files fooled each target.

    Attributes:
        targets: each one's fooled share, among the originals that it judged rightly.
        median_psnr: of the files that differ from their originals.
        files: a row for each original, with `psnr` and each target's `verdicts`, or an `error`.
    """

    targets: dict[str, Rate]
    median_psnr: float
    files: list[Row]


def transfer_files(
    originals: PathLike,
    attacked: PathLike,
    targets: Mapping[str, nn.Module],
    *,
    direction: str = HIDE,
) -> FileTransfer:
    """Count how often images that another tool attacked fool some detectors.

    Args:
        originals, attacked: two folders, whose files have the same paths but for the suffix. An
            original without an attacked file counts as a failed attack.
        targets: the detectors, by name. Photos that one was fitted on are left out.
        direction: `"hide"` if the originals are manipulated, `"frame"` if they are pristine, or
            `"untargeted"` to count any change of the answer.

    Returns:
        Each target's fooled share, the median PSNR, and a row for each file.
    """
    require(
        not check_direction(direction).startswith(TARGETED), "files take hide, frame or untargeted"
    )
    judges = {name: PhotoDetector(target) for name, target in targets.items()}
    for judge in judges.values() if direction in (HIDE, FRAME) else ():
        judge.output.require_pristine(f"the direction {direction}")
    pairs = _pairs(originals, attacked)
    photos = zip(*(read_ahead(side, colour=True) for side in (pairs, pairs.values())), strict=True)
    rows: list[Row] = [
        {"path": str(path), "attacked": str(twin) if twin != path else None}
        | _compared(before, after, twin, judges, direction)
        for (path, before), (twin, after) in progress(photos, "scoring", "image", total=len(pairs))
    ]
    scored = [row for row in rows if "error" not in row]
    scenes, unseen = _unseen_scenes(scored, *photos_seen_by(judges.values()))
    fooled = {}
    for name in judges:
        outcomes = [_outcome(row["verdicts"][name], direction) for row in scored]
        counted, hits = np.array(outcomes, bool).reshape(-1, 2).T
        fooled[name] = rate(hits, scenes, counted & unseen)
    qualities = [row["psnr"] for row in scored if math.isfinite(row["psnr"])]
    return FileTransfer(fooled, median(qualities) if qualities else math.nan, rows)


def _pairs(originals: PathLike, attacked: PathLike) -> dict[Path, Path]:
    """Each original with its attacked file, or with itself if it has none."""
    before, after = _by_stem(originals), _by_stem(attacked)
    if strays := after.keys() - before.keys():
        raise InputError(f"{after[min(strays)]} has no original of the same name in {originals}")
    if missing := len(before) - len(after):
        log.warning("%d originals have no attacked file, and count as failed attacks", missing)
    return {path: after.get(stem, path) for stem, path in before.items()}


def _by_stem(folder: PathLike) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in find_images(folder):
        stem = as_typed(name_in(folder, path).removesuffix(path.suffix))
        if found.setdefault(stem, path) != path:
            raise InputError(f"{found[stem]} and {path} differ only in the suffix; rename one")
    return found


def _compared(
    before: Pixels | InputError,
    after: Pixels | InputError,
    path: Path,
    judges: Mapping[str, PhotoDetector],
    direction: str,
) -> Row:
    if isinstance(before, InputError) or isinstance(after, InputError):
        error = str(before if isinstance(before, InputError) else after)
    elif before.shape[:2] != after.shape[:2]:
        error = f"{path} has another size than its original, so it has no PSNR"
    else:
        grey, both = to_grey(before), (before, after)
        return {
            "psnr": photo_psnr(*(with_channels(photo, 3) for photo in both)),
            "verdicts": {
                name: [_answer(judge, photo, direction) for photo in both]
                for name, judge in judges.items()
            },
            "hash": image_hash(grey),
            "signature": signature_of(grey),
        }
    log.warning("%s", error)
    return {"error": error}


def _answer(judge: PhotoDetector, photo: Pixels, direction: str) -> str:
    """The verdict. An image that is just one patch gets the patch's, as in `rdfs.transfer`."""
    output = judge.output
    if photo.shape[:2] == (judge.input.patch_size,) * 2:
        logits = run_batched(judge.detector, as_batch(judge.as_input(photo)[None]))
        index = int(logits.argmax())
        return (
            output.classes[index]
            if direction == UNTARGETED
            else CLASS_NAMES[index != output.pristine]
        )
    detection: Any = judge.examine(photo).detection
    if direction == UNTARGETED and detection.verdict != "undecided":
        return getattr(detection, "likeliest", detection.verdict)
    return detection.verdict


def _outcome(verdicts: list[str], direction: str) -> tuple[bool, bool]:
    """Whether the file counts, and whether it fooled the target."""
    before, after = verdicts
    is_right = direction == UNTARGETED or before == CLASS_NAMES[DIRECTIONS[direction]]
    return is_right and before != "undecided", after not in (before, "undecided")


def _unseen_scenes(
    rows: list[Row], hashes: set[str], signatures: set[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's scene, and whether it is new to the targets. Takes both marks out of the rows."""
    scenes = group_scenes([*(row.pop("signature") for row in rows), *sorted(signatures)])
    own, known = scenes[: len(rows)], scenes[len(rows) :]
    seen = np.isin(own, known) | np.array([row.pop("hash") in hashes for row in rows], bool)
    if seen.any():
        log.warning("leaving out %d images that were used in training", seen.sum())
    return own, ~seen
