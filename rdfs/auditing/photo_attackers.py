"""The audit's attackers of whole photos. Each has one budget, and spends it wherever it helps."""

import math
from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from rdfs.attacks import create
from rdfs.attacks.budget import Budget
from rdfs.auditing.attackers import KEY_HOLDER, WHITE_BOX, Attacker, attackers_of, until_fooled
from rdfs.auditing.surrogates import Surrogates
from rdfs.core.classes import MANIPULATED, PRISTINE
from rdfs.core.errors import NoGradientError
from rdfs.imaging.image_list import as_batch, as_stack
from rdfs.imaging.jpeg_quality import sampled_blocks
from rdfs.imaging.manipulations import compress_jpeg
from rdfs.imaging.tiling import cut, pasted
from rdfs.models.detector import Scorer
from rdfs.models.photo.base import PhotoDetector, Towards
from rdfs.models.photo.tiled import has_evidence

OUT_OF_THE_VOTE, FAKE_JPEG = "out of the vote", "false compression"
_BLURS = (0, 0.6, 1, 2, 4)


def photo_attackers(
    judge: PhotoDetector, surrogates: Surrogates, *, differentiable: bool
) -> Iterator[Attacker]:
    """The strongest first. Their `files` take one uint8 1×C×H×W photo."""
    of_patches = [*attackers_of(surrogates, MANIPULATED, differentiable=differentiable)]
    is_direct = any(attacker.name == WHITE_BOX for attacker in of_patches)
    for attacker in sorted(of_patches, key=lambda a: a.name not in (WHITE_BOX, "own keys")):
        if attacker.name == WHITE_BOX:
            yield Attacker(WHITE_BOX, attacker.method, partial(_directly, judge), attacker.scorer)
        elif attacker.scorer is None:
            yield attacker
        elif attacker.name != KEY_HOLDER and not (
            is_direct and attacker.name == "feature matching"
        ):
            files = partial(_blindly, judge, attacker.scorer)
            yield Attacker(attacker.name, attacker.method, files, attacker.scorer)
    if judge.pools_patches:
        method = "smooths patches until they are too flat to vote, and attacks the others"
        yield Attacker(OUT_OF_THE_VOTE, method, partial(_out_of_the_vote, judge, is_direct))
        method = "compresses just the blocks from which JPEG quality is estimated"
        yield Attacker(FAKE_JPEG, method, partial(_falsely_compressed, judge))


def _directly(judge: PhotoDetector, photo: Tensor, psnr: float, steps: int) -> list[Tensor]:
    try:
        return [until_fooled(Towards(judge, PRISTINE), photo, 0, psnr, steps)]
    except NoGradientError:
        return []


def _blindly(
    judge: PhotoDetector, scorer: Scorer, photo: Tensor, psnr: float, steps: int
) -> list[Tensor]:
    attack = create("integer", psnr=psnr, steps=steps, patience=steps)
    try:
        return [attack(Towards(judge, PRISTINE, scorer=scorer), photo, 0).images]
    except NoGradientError:
        return []


def _out_of_the_vote(
    judge: PhotoDetector, is_direct: bool, photo: Tensor, psnr: float, steps: int
) -> list[Tensor]:
    """All voters are flattened if the budget allows; or else those that cost less than a share."""
    image, budget = as_stack(photo)[0], Budget.of(psnr, None, photo.numel()).squared_error
    corners, patches = judge.voters(image)
    flat, costs = patches.clone(), torch.full((len(patches),), math.inf)
    for sigma in reversed(_BLURS):
        blurred = cv2.GaussianBlur(image, (0, 0), sigma).astype(np.uint8) if sigma else image
        trial = as_batch(cut(blurred, corners, *patches.shape[2:]))
        is_out = ~has_evidence(trial)
        flat[is_out] = trial[is_out]
        costs[is_out] = (trial[is_out].float() - patches[is_out]).square().sum(dim=(1, 2, 3))
    chosen = (costs <= budget / len(costs)) & ~judge.can_vote(flat)
    cheapest = costs.argsort()[: len(costs) - judge.min_votes + 1]
    if costs[cheapest].sum() <= budget:
        chosen[cheapest] = True
    if not chosen.any():
        return []
    smoothed = as_batch(pasted(image, corners[chosen.numpy()], as_stack(flat[chosen]))[None])
    left = budget - costs[chosen].sum().item()
    if not is_direct or left < 1:
        return [smoothed]
    # Patches without a vote get no gradient, so the two changes do not meet, and their errors add.
    return [smoothed, *_directly(judge, smoothed, psnr + 10 * math.log10(budget / left), steps)]


def _falsely_compressed(judge: PhotoDetector, photo: Tensor, psnr: float, _: int) -> list[Tensor]:
    image = as_stack(photo)[0]
    corners, quality = sampled_blocks(image.shape), judge.thresholds.lowest_jpeg_quality
    blocks = cut(compress_jpeg(image, max(1, quality - 6)), corners, 8, 8)
    return [as_batch(pasted(image, corners, blocks)[None])]
