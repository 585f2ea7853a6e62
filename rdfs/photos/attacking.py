"""Attacks whole photos, grey or colour, by attacking every patch that has a vote."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from rdfs.attacks import Attack
from rdfs.attacks.victim import try_out
from rdfs.attacks.wrappers.transformations import fresh_trials
from rdfs.compute.devices import device_of, seeded
from rdfs.compute.logits import LogitModel, scores_of, two_classes
from rdfs.errors import look_up, require
from rdfs.imaging.images import Pixels, to_grey
from rdfs.imaging.tiling import WHOLE, grid, least_side
from rdfs.models import Detector, wrap
from rdfs.photos.detection import grid_patches, judge
from rdfs.photos.evidence import can_vote
from rdfs.photos.verdict import CLASS_NAMES
from rdfs.transferability import DIRECTIONS, NO_ATTACK_ON_FACES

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
        return two_classes(scores_of(self.detector(images)) - self.decision)


def attack_photos(
    detector: nn.Module, photos: Sequence[Pixels], attack: Attack, *, direction: str = "hide"
) -> list[AttackedPhoto]:
    """Attack uint8 photos, H×W or H×W×3, of at least a patch's size, in shared batches."""
    detector, label = wrap(detector), look_up("direction", direction, DIRECTIONS)
    size = detector.info.patch_size
    require(not detector.judges_faces, NO_ATTACK_ON_FACES)
    for photo in photos:
        is_photo = photo.dtype == np.uint8 and photo.ndim > 1 and photo.shape[2:] in ((), (3,))
        require(
            is_photo, f"a photo is uint8 H×W or H×W×3, not {photo.dtype} of shape {photo.shape}"
        )
        require(min(photo.shape[:2]) >= least_side(size), "a photo is smaller than a patch")
    if not len(photos):
        return []

    with seeded(attack.seed, device_of(detector)):
        greys = [to_grey(photo) for photo in photos]
        verdicts = [judge(detector, grey)[0].verdict for grey in greys]
        corners, patches = [], []
        for grey, before in zip(greys, verdicts, strict=True):
            tiles = grid_patches(grey, size)
            attacked = can_vote(tiles) & (before == CLASS_NAMES[label])
            corners.append(grid(grey.shape, size)[attacked.numpy()])
            patches.append(tiles[attacked])

        # Every patch that falls short of the goal is attacked, also one that is wrong already.
        threshold = detector.info.whole_image.threshold_for(1 - label)
        victim = _Shifted(detector, threshold + (-attack.margin if label else attack.margin))
        search = replace(attack, margin=0.0)
        if size == WHOLE:
            changed = [search(victim, tiles, label).images for tiles in patches]
        else:
            changed = search(victim, torch.cat(patches), label).images.split([*map(len, patches)])

        repeats = _RANDOM_VERDICTS if _is_random(detector, greys[0]) else 1
        outcomes = []
        for photo, grey, places, tiles, before in zip(
            photos, greys, corners, changed, verdicts, strict=True
        ):
            pixels = _pasted(grey, places, tiles)
            pixels = pixels if photo.ndim == 2 else _in_colour(photo, pixels, attack)
            margin, verdict = _worst_verdict(detector, to_grey(pixels), label, repeats)
            fooled = verdict == CLASS_NAMES[1 - label] and margin >= attack.margin
            outcomes.append(
                AttackedPhoto(
                    pixels,
                    success=before == CLASS_NAMES[label] and fooled,
                    misclassified=before == CLASS_NAMES[1 - label],
                    psnr=math.inf if np.array_equal(photo, pixels) else cv2.PSNR(photo, pixels),
                    margin=margin,
                    patches=len(tiles),
                    survival=_survival(detector, pixels, label, attack.survive),
                    before=before,
                    verdict=verdict,
                )
            )
    return outcomes


def _is_random(detector: Detector, grey: Pixels) -> bool:
    side = least_side(detector.info.patch_size)
    return try_out(
        detector, torch.tensor(grey[None, None, :side, :side]), gradients=False
    ).is_random


def _pasted(grey: Pixels, corners: np.ndarray, patches: Tensor) -> Pixels:
    result = grey.copy()
    for (top, left), patch in zip(corners, patches[:, 0].numpy(), strict=True):
        result[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
    return result


def _worst_verdict(detector: Detector, grey: Pixels, label: int, repeats: int) -> tuple[float, str]:
    """The margin and the verdict of the draw that suits the attacker least."""
    threshold, draws = detector.info.whole_image.threshold_for(1 - label), []
    for _ in range(repeats):
        detection, votes = judge(detector, grey)
        margin = (votes.mean().item() - threshold) * (-1 if label else 1)
        draws.append((detection.verdict == CLASS_NAMES[1 - label], margin, detection.verdict))
    return min(draws)[1:]


def _survival(detector: Detector, pixels: Pixels, label: int, transformations: str | None) -> float:
    """The share of transformations of the whole photo after which it has the wanted verdict."""
    if not transformations:
        return math.nan
    levels = torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)[None].float()
    survived = []
    for transformation, seed in fresh_trials(transformations):
        grey = to_grey(transformation(levels, seed)[0].permute(1, 2, 0).squeeze(2).byte().numpy())
        survived.append(judge(detector, grey)[0].verdict == CLASS_NAMES[1 - label])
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
        errors = [np.square(each - start, dtype=np.int64).sum(axis=1) for each in (first, colours)]
        fits = errors[0].sum() + (errors[1] - errors[0]).cumsum() <= budget.squared_error
        colours = np.where(fits[:, None], colours, first)
    result = photo.copy()
    result[at] = colours
    return result
