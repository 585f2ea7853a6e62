"""Attacks whole photos, grey or colour, so that the verdict on them turns."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.attacks import Attack
from rdfs.attacks.budget import Budget
from rdfs.attacks.victim import try_out
from rdfs.attacks.wrappers.transformations import fresh_trials
from rdfs.core.classes import CLASS_NAMES, DIRECTIONS
from rdfs.core.compute.devices import device_of, seeded
from rdfs.core.compute.inputs import as_pixels
from rdfs.core.compute.logits import LogitModel, two_classes
from rdfs.core.errors import look_up, require
from rdfs.imaging.image_list import as_batch, as_stack
from rdfs.imaging.images import Pixels, checked_photo, to_grey
from rdfs.imaging.tiling import pasted
from rdfs.metrics.distortion import photo_psnr
from rdfs.models import Detector
from rdfs.models.photo.base import PhotoDetector, Towards, as_photo

# A random detector must give the wanted verdict this many times in a row.
_RANDOM_VERDICTS = 40
_VALUES_AT_ONCE = 13_000_000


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
        # Only a verdict that is right can be overturned.
        chosen = [n for n, verdict in enumerate(verdicts) if verdict == CLASS_NAMES[label]]
        inputs = [judge.as_input(photos[number]) for number in chosen]
        is_pooled = judge.pools_patches and attack.suits_photos
        search = _attack_pooled if is_pooled else _attack_voters
        changed = dict(zip(chosen, search(judge, inputs, attack, label), strict=True))
        repeats = _RANDOM_VERDICTS if _is_random(judge.detector) else 1
        return [
            _outcome(judge, photo, changed.get(number), verdicts[number], attack, label, repeats)
            for number, photo in enumerate(photos)
        ]


def _attack_pooled(
    judge: PhotoDetector, photos: list[Pixels], attack: Attack, label: int
) -> list[Pixels]:
    """One search for each photo, on its pooled verdict. A huge one is attacked in strips."""
    victim, search = Towards(judge, 1 - label, attack.margin), replace(attack, margin=0.0)
    side, attacked = judge.input.min_side, []
    for photo in photos:
        strips = math.ceil(photo.size / _VALUES_AT_ONCE)
        height = math.ceil(len(photo) / strips / side) * side
        # A remainder of less than a patch joins the last strip.
        parts = np.split(photo, range(height, len(photo) - side + 1, height))
        found = [search(victim, as_batch(part[None]), 0).images for part in parts]
        attacked.append(np.concatenate([as_stack(images)[0] for images in found]))
    return attacked


def _attack_voters(
    judge: PhotoDetector, photos: list[Pixels], attack: Attack, label: int
) -> list[Pixels]:
    """Every patch that falls short of the goal is attacked, also one that is wrong already."""
    threshold = judge.thresholds.threshold_for(1 - label)
    victim = _Shifted(judge.detector, threshold + (-attack.margin if label else attack.margin))
    search, voters = replace(attack, margin=0.0), [*map(judge.voters, photos)]
    by_shape, attacked = defaultdict(list), [*photos]
    for number, tiles in enumerate(voters):
        by_shape[tiles.pixels.shape[1:]].append(number)
    for numbers in by_shape.values():
        patches = [voters[number].pixels for number in numbers]
        found = search(victim, torch.cat(patches), label).images.split([*map(len, patches)])
        for number, new in zip(numbers, found, strict=True):
            attacked[number] = pasted(photos[number], voters[number].corners, as_stack(new))
    return attacked


def _outcome(
    judge: PhotoDetector,
    photo: Pixels,
    changed: Pixels | None,
    before: str,
    attack: Attack,
    label: int,
    repeats: int,
) -> AttackedPhoto:
    pixels = photo.copy() if changed is None else changed
    if pixels.ndim > photo.ndim:  # A grey file becomes a colour one, unless it stays as it is.
        photo = judge.as_input(photo)
    elif pixels.ndim < photo.ndim:
        pixels = in_colour(photo, pixels, attack.budget(photo.size))
    margin, verdict = _worst_verdict(judge, pixels, label, repeats)
    fooled = verdict == CLASS_NAMES[1 - label] and margin >= attack.margin
    return AttackedPhoto(
        pixels,
        success=before == CLASS_NAMES[label] and fooled,
        misclassified=before == CLASS_NAMES[1 - label],
        psnr=photo_psnr(pixels, photo),
        margin=margin,
        patches=0 if changed is None else len(judge.voters(photo).corners),
        survival=_survival(judge, pixels, label, attack.survive),
        before=before,
        verdict=verdict,
    )


def _is_random(detector: Detector) -> bool:
    sample = as_pixels(detector.info.input.probe())
    return try_out(detector, sample, gradients=False).is_random


def _worst_verdict(
    judge: PhotoDetector, photo: Pixels, label: int, repeats: int
) -> tuple[float, str]:
    """The margin and the verdict of the draw that suits the attacker least."""
    draws = []
    for _ in range(repeats):
        examined = judge.examine(photo)
        verdict = examined.detection.verdict
        draws.append((verdict == CLASS_NAMES[1 - label], examined.margin(1 - label), verdict))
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


def in_colour(photo: Pixels, wanted: Pixels, budget: Budget | None) -> Pixels:
    """Move each pixel along the grey axis to its wanted grey value, as far as the budget allows."""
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
