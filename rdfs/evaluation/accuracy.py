"""Clean accuracy, on photos that the detector has never seen."""

from collections.abc import Iterable
from dataclasses import replace

from torch import nn

from rdfs.core.errors import InputError
from rdfs.core.progress import log
from rdfs.data import Dataset, Patches
from rdfs.metrics.classification import Evaluation, summarise_logits
from rdfs.models import Detector
from rdfs.models.detector import photos_seen_by
from rdfs.models.own import as_detector
from rdfs.models.scoring import class_logits


def evaluate(detector: nn.Module, data: Dataset) -> Evaluation:
    """Measure a detector's accuracy on test photos that it was not fitted on.

    Args:
        detector: any detector, or a module of your own.
        data: a data set, whose test part is used.

    Returns:
        Balanced accuracy, detection and false alarms, each with its 95% interval; the AUC; and
        the confusion matrix.

    Example:
        >>> data = rdfs.PatchDataset("photos", task="median")
        >>> evaluate(rdfs.load("bsnet-median"), data).auc > 0.9
        True
    """
    detector = as_detector(detector, data.input, data.output)
    patches = unseen_test_patches([detector], data)
    seen = data.test.photo_count() - patches.photo_count()
    logits = class_logits(detector, patches.images, data.output)
    figures = summarise_logits(logits, patches.labels, patches.scenes, data.output, seen)
    return replace(figures, unit=data.unit)


def unseen_test_patches(
    detectors: Iterable[Detector], data: Dataset, *, quiet: bool = False
) -> Patches:
    """The test patches of photos that none of the detectors was fitted on."""
    data.require_parts("test")
    detectors = list(detectors)
    for detector in detectors:
        detector.info.input.require_accepts(data.input)
        detector.info.output.columns_for(data.output)
    patches = data.unseen_test(*photos_seen_by(detectors))
    if len(patches.labels.unique()) < len(data.classes):
        raise InputError(
            f"the test images in {data.name} were used to train the detector; give other images"
        )
    left_out = data.test.photo_count() - patches.photo_count()
    if left_out and not quiet:
        log.warning("leaving out %d images that were used in training", left_out)
    return patches
