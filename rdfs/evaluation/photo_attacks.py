"""Attacks whole photos, grey or colour, by attacking every patch that has a vote."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.attacks import Attack
from rdfs.attacks.victim import try_out
from rdfs.attacks.wrappers.transformations import fresh_trials
from rdfs.core.classes import CLASS_NAMES, DIRECTIONS
from rdfs.core.compute.devices import device_of, seeded
from rdfs.core.compute.inputs import as_pixels
from rdfs.core.compute.logits import LogitModel, two_classes
from rdfs.core.errors import look_up, require
from rdfs.imaging.image_list import as_stack
from rdfs.imaging.images import Pixels, checked_photo, to_grey
from rdfs.metrics.distortion import photo_psnr
from rdfs.models import Detector
from rdfs.models.photo.base import PhotoDetector, Tiles, as_photo

# A random detector must give the wanted verdict this many times in a row.
_RANDOM_VERDICTS = 40


@dataclass(frozen=True)
class AttackedPhoto:
    """The outcome for one photo, all measured on `pixels` by the rules of `detect`.

    Attributes:
        success: the verdict was right, and is now the opposite one, by more than the margin.
        misclassified: the photo had the wanted verdict already.
        margin: how far the mean of the votes, unclipped, lies past the wanted verdict's threshold.
        patches: how many were attacked. None are, unless the verdict was right `before`.
    """

    pixels: Pixels
    success: bool
    misclassified: bool
    psnr: float
    margin: float
    patches: int
    survival: float
    before: str
    verdict: str


class _Shifted(LogitModel):
    """The detector with its decision moved to another score."""

    def __init__(self, detector: Detector, decision: float) -> None:
        super().__init__()
        self.detector, self.decision = detector, decision

    def forward(self, images: Tensor) -> Tensor:
        return two_classes(self.detector.suspicion(images) - self.decision)


def attack_photos(
    detector: nn.Module, photos: Sequence[Pixels], attack: Attack, *, direction: str = "hide"
) -> list[AttackedPhoto]:
    """Attack whole photos, so that the verdict of `detect` turns. Small ones share batches.

    Args:
        detector: any detector, or a module of your own.
        photos: uint8 H×W or H×W×3, each of at least a patch's size.
        attack: one from `rdfs.attacks.create`.
        direction: `"hide"` a manipulation, or `"frame"` a pristine photo.

    Returns:
        An `AttackedPhoto` for each, with its new pixels.
    """
    judge, label = PhotoDetector(detector), look_up("direction", direction, DIRECTIONS)
    taken = judge.detector.info.input
    taken.require_pixels("attack on pixels")
    judge.output.require_pristine("an attack on photos")
    for photo in map(checked_photo, photos):
        require(min(photo.shape[:2]) >= taken.min_side, "a photo is smaller than a patch")
    if not len(photos):
        return []
    with seeded(attack.seed, device_of(judge)):
        verdicts = [judge.examine(photo).detection.verdict for photo in photos]
        voters = [judge.voters(photo) for photo in photos]
        for number, (corners, patches) in enumerate(voters):
            if verdicts[number] != CLASS_NAMES[label]:  # There is nothing to overturn.
                voters[number] = Tiles(corners[:0], patches[:0])
        changed = _attack_voters(judge, voters, attack, label)
        repeats = _RANDOM_VERDICTS if _is_random(judge.detector) else 1
        return [
            _outcome(judge, photo, tiles, before, attack, label, repeats)
            for photo, tiles, before in zip(photos, changed, verdicts, strict=True)
        ]


def _attack_voters(
    judge: PhotoDetector, voters: list[Tiles], attack: Attack, label: int
) -> list[Tiles]:
    """Every patch that falls short of the goal is attacked, also one that is wrong already."""
    threshold = judge.thresholds.threshold_for(1 - label)
    victim = _Shifted(judge.detector, threshold + (-attack.margin if label else attack.margin))
    search, changed = replace(attack, margin=0.0), dict(enumerate(voters))
    by_shape = defaultdict(list)
    for number, tiles in enumerate(voters):
        by_shape[tiles.pixels.shape[1:]].append(number)
    for numbers in by_shape.values():
        patches = [voters[number].pixels for number in numbers]
        found = search(victim, torch.cat(patches), label).images.split([*map(len, patches)])
        changed |= {n: Tiles(voters[n].corners, new) for n, new in zip(numbers, found, strict=True)}
    return [*changed.values()]


def _outcome(
    judge: PhotoDetector,
    photo: Pixels,
    changed: Tiles,
    before: str,
    attack: Attack,
    label: int,
    repeats: int,
) -> AttackedPhoto:
    if judge.input.channels == 3:  # A grey file becomes a colour one, unless it stays as it is.
        photo = judge.as_input(photo) if len(changed.corners) else photo
        pixels = _pasted(photo, *changed)
    else:
        pixels = _pasted(to_grey(photo), *changed)
        pixels = _in_colour(photo, pixels, attack) if photo.ndim == 3 else pixels
    margin, verdict = _worst_verdict(judge, pixels, label, repeats)
    fooled = verdict == CLASS_NAMES[1 - label] and margin >= attack.margin
    return AttackedPhoto(
        pixels,
        success=before == CLASS_NAMES[label] and fooled,
        misclassified=before == CLASS_NAMES[1 - label],
        psnr=photo_psnr(pixels, photo),
        margin=margin,
        patches=len(changed.corners),
        survival=_survival(judge, pixels, label, attack.survive),
        before=before,
        verdict=verdict,
    )


def _is_random(detector: Detector) -> bool:
    sample = as_pixels(detector.info.input.probe())
    return try_out(detector, sample, gradients=False).is_random


def _pasted(photo: Pixels, corners: np.ndarray, patches: Tensor) -> Pixels:
    result = photo.copy()
    for (top, left), patch in zip(corners, as_stack(patches), strict=True):
        result[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
    return result


def _worst_verdict(
    judge: PhotoDetector, photo: Pixels, label: int, repeats: int
) -> tuple[float, str]:
    """The margin and the verdict of the draw that suits the attacker least."""
    threshold, draws = judge.thresholds.threshold_for(1 - label), []
    for _ in range(repeats):
        detection, votes, _ = judge.examine(photo)
        margin = (votes.mean().item() - threshold) * (-1 if label else 1)
        draws.append((detection.verdict == CLASS_NAMES[1 - label], margin, detection.verdict))
    return min(draws)[1:]


def _survival(
    judge: PhotoDetector, pixels: Pixels, label: int, transformations: str | None
) -> float:
    """The share of transformations of the whole photo after which it has the wanted verdict."""
    if not transformations:
        return math.nan
    levels = torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)[None].float()
    survived = []
    for transformation, seed in fresh_trials(transformations):
        transformed = as_photo(transformation(levels, seed)[0] / 255)
        survived.append(judge.examine(transformed).detection.verdict == CLASS_NAMES[1 - label])
    return float(np.mean(survived))


def _in_colour(photo: Pixels, wanted: Pixels, attack: Attack) -> Pixels:
    """Move each pixel along the grey axis to its wanted grey value, as far as the budget allows."""
    budget = attack.budget(photo.size)
    reach = budget.largest_change if budget else 255
    at = np.nonzero(to_grey(photo) != wanted)
    if not len(at[0]):
        return photo.copy()
    start, goal = photo[at].astype(np.int16), wanted[at].astype(np.int16)
    lowest, highest = (start - reach).clip(min=0), (start + reach).clip(max=255)

    def moved(colours: np.ndarray) -> np.ndarray:
        gap = goal - to_grey(colours.astype(np.uint8)[None])[0]
        return (colours + gap[:, None]).clip(lowest, highest)

    # One move keeps any budget, and is exact unless a channel clips. Then the others move further.
    first = colours = moved(start)
    while not np.array_equal(further := moved(colours), colours):
        colours = further
    if budget:
        errors = [
            np.square(version - start, dtype=np.int64).sum(axis=1) for version in (first, colours)
        ]
        fits = errors[0].sum() + (errors[1] - errors[0]).cumsum() <= budget.squared_error
        colours = np.where(fits[:, None], colours, first)
    result = photo.copy()
    result[at] = colours
    return result
