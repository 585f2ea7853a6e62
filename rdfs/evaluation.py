"""Clean accuracy, on photos that the detector has never seen."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from rdfs.data import Dataset, Patches
from rdfs.errors import InputError, require
from rdfs.imaging.tiling import WHOLE
from rdfs.models import Detector, wrap
from rdfs.models.detector import photos_seen_by
from rdfs.progress import log
from rdfs.rates import Rate, balanced_accuracy, rate
from rdfs.scoring import score


@dataclass(frozen=True)
class Evaluation:
    """`accuracy` is balanced. `seen_images` were left out, as the detector was fitted on them."""

    accuracy: Rate
    detection: Rate
    false_alarms: Rate
    auc: float
    seen_images: int = 0

    @property
    def better_than_chance(self) -> bool:
        # On two or three photos even a perfect score has an interval that reaches 50%.
        return self.accuracy.low > 0.5 or self.accuracy.value > 0.8

    def __str__(self) -> str:
        text = (
            f"balanced accuracy {self.accuracy} on {self.accuracy.count} patches of "
            f"{self.accuracy.images} images; detection {self.detection}; "
            f"false alarms {self.false_alarms}; AUC {self.auc:.4f}"
        )
        return text if self.better_than_chance else f"{text}; not shown to be better than chance"


def evaluate(detector: nn.Module, data: Dataset) -> Evaluation:
    """Measure the detector on the test part of `data`."""
    detector = wrap(detector, patch_size=data.patch_size)
    patches = unseen_test_patches([detector], data)
    seen = data.test.photo_count() - patches.photo_count()
    return summarise(score(detector, patches.images), patches, seen)


def summarise(scores: Tensor, patches: Patches, seen_images: int = 0) -> Evaluation:
    """Rates from N scores, or from keys×N."""
    values, labels = np.atleast_2d(scores.numpy()), patches.labels.numpy()
    flagged = values > 0
    return Evaluation(
        accuracy=balanced_accuracy(flagged == labels, labels, patches.scenes),
        detection=rate(flagged, patches.scenes, labels == 1),
        false_alarms=rate(flagged, patches.scenes, labels == 0),
        auc=float(np.mean([_auc(row[labels == 0], row[labels == 1]) for row in values])),
        seen_images=seen_images,
    )


def unseen_test_patches(
    detectors: Iterable[Detector], data: Dataset, *, quiet: bool = False
) -> Patches:
    """The test patches of photos that none of the detectors was fitted on."""
    data.require_parts("test")
    detectors = list(detectors)
    for detector in detectors:
        check_patch_size(detector, data)
    patches = data.unseen_test(*photos_seen_by(detectors))
    if len(patches.labels.unique()) < 2:
        raise InputError(
            f"the test images in {data.name} were used to train the detector; give other images"
        )
    left_out = data.test.photo_count() - patches.photo_count()
    if left_out and not quiet:
        log.warning("leaving out %d images that were used in training", left_out)
    return patches


def check_patch_size(detector: Detector, data: Dataset) -> None:
    """A detector of whole images takes patches too, as they are small images."""
    require(
        detector.info.patch_size in (WHOLE, data.patch_size),
        f"the detector takes patches of {detector.info.patch_size} pixels, "
        f"but the data has {data.patch_size or 'whole images'}; set patch_size to match",
    )


def _auc(pristine: np.ndarray, manipulated: np.ndarray) -> float:
    # scikit-learn would add a second to the start of every command.
    ranked = np.sort(pristine)
    below = ranked.searchsorted(manipulated, "left") + ranked.searchsorted(manipulated, "right")
    return float(below.mean() / (2 * len(ranked)))
