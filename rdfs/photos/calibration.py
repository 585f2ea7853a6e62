"""Sets a detector's rules for whole photos, on validation images."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rdfs.data import Patches
from rdfs.imaging.tiling import spread
from rdfs.imaging.whole_images import compressed
from rdfs.models import Detector
from rdfs.models.info import WholeImage
from rdfs.photos.evidence import LOUDEST_VOTE, can_vote, fewest_votes, pool
from rdfs.scoring import score

_FALSE_ALARMS, _MANIPULATED_UNDECIDED = 0.01, 0.1
_MISSES, _PRISTINE_UNDECIDED = (0.05, 0.15), 0.04
_QUALITIES = (95, 90, 80, 70, 50)
# After JPEG, a detector that errs more often than this gives no verdict.
_MOST_FRAMED, _MOST_MISSED = 0.15, 0.35
# The trials of JPEG use a sample, to stay cheap beside the training.
_TRIAL_IMAGES, _TRIAL_PATCHES = 40, 12


def calibrate(detector: Detector, validation: Patches, scores: Tensor) -> WholeImage:
    """`scores` are the detector's, of the validation patches."""
    if detector.judges_faces:
        return WholeImage()
    voting = can_vote(validation.images)
    fewest = fewest_votes(detector.info.patch_size)
    pristine, manipulated = (_images(validation, voting, label, fewest) for label in (0, 1))
    if not (pristine and manipulated):
        return WholeImage()
    clean, changed = ([pool(scores[rows]) for rows in each] for each in (pristine, manipulated))
    # Unseen cameras score higher than any validation photo, so use the room that there is.
    room = min(float(np.quantile(changed, _MANIPULATED_UNDECIDED)), LOUDEST_VOTE / 2)
    # An SVM packs each class tightly, so for a classical detector half the room is the safe part.
    room /= 2 if detector.is_classical else 1
    high = max(0.0, float(np.quantile(clean, 1 - _FALSE_ALARMS)), room)
    # Few misses matter more than few undecided photos only once the misses become many.
    bounds = np.quantile(changed, _MISSES)
    low = min(0.0, float(np.clip(np.quantile(clean, 1 - _PRISTINE_UNDECIDED), *bounds)))

    rules = WholeImage(low, high, lowest_jpeg_quality=100)

    def wrong_after_jpeg(images: list[Tensor], label: int, quality: int) -> float:
        # A patch holds whole JPEG blocks, so compressing it equals compressing its photo.
        chosen = [images[index] for index in spread(len(images), _TRIAL_IMAGES)]
        samples = [rows[spread(len(rows), _TRIAL_PATCHES)] for rows in chosen]
        votes = score(detector, compressed(validation.images[torch.cat(samples)], quality))
        by_image = votes.split([len(rows) for rows in samples])
        return float(np.mean([rules.label_of(pool(some)) == 1 - label for some in by_image]))

    for quality in _QUALITIES:
        if (
            wrong_after_jpeg(pristine, 0, quality) > _MOST_FRAMED
            or wrong_after_jpeg(manipulated, 1, quality) > _MOST_MISSED
        ):
            break
        rules = replace(rules, lowest_jpeg_quality=quality)
    return rules


def _images(patches: Patches, voting: Tensor, label: int, fewest: int) -> list[Tensor]:
    """The rows of the voting patches of each image of one class that has enough of them."""
    rows = (voting & (patches.labels == label)).nonzero()[:, 0]
    _, counts = patches.versions[rows].unique_consecutive(return_counts=True)
    return [some for some in rows.split(counts.tolist()) if len(some) >= fewest]
