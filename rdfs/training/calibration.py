"""What follows any fit: the thresholds for patches and photos, and the record of the fit."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rdfs.core.classes import MANIPULATED, PRISTINE, lead_over, with_threshold
from rdfs.core.progress import log
from rdfs.data import Patches
from rdfs.data.base import Dataset
from rdfs.imaging.image_list import Images, compressed
from rdfs.imaging.tiling import evenly_spaced
from rdfs.metrics.classification import summarise_logits, threshold_for
from rdfs.models import Detector
from rdfs.models.info import PhotoThresholds
from rdfs.models.photo.base import PhotoDetector
from rdfs.models.photo.heatmap import MAX_VOTE
from rdfs.models.photo.tiled import TiledDetector
from rdfs.models.scoring import class_logits, score

_FALSE_ALARMS, _MANIPULATED_UNDECIDED = 0.01, 0.1
_MISSES, _PRISTINE_UNDECIDED = (0.05, 0.15), 0.04
# The shares of pristine photos that a hardened detector does not clear, and that it flags.
_HARDENED_SHARES, _FEW_PHOTOS = (0.1, 0.02), 10
_QUALITIES = (95, 90, 80, 70, 50)
# After JPEG, a detector that errs more often than this gives no verdict.
_MAX_FRAMED, _MAX_MISSED = 0.15, 0.35
# The trials of JPEG use a sample, to stay cheap beside the training.
_TRIAL_IMAGES, _TRIAL_PATCHES = 40, 12


def calibrate(judge: PhotoDetector, validation: Patches, scores: Tensor) -> PhotoThresholds:
    """The thresholds on a photo's score. `scores` are those of the validation patches."""
    if not isinstance(judge, TiledDetector) or judge.output.pristine is None:
        return PhotoThresholds()
    voting, detector = judge.can_vote(validation.images), judge.detector
    pristine = _rows_by_image(validation, voting, PRISTINE, judge.min_votes)
    manipulated = _rows_by_image(validation, voting, MANIPULATED, judge.min_votes)
    if not (pristine and manipulated):
        return PhotoThresholds()
    weights = torch.cat([judge.weights(x / 255) for x in _in_batches(validation.images)])
    clean = [judge.pool(scores[rows], weights[rows]).item() for rows in pristine]
    changed = [judge.pool(scores[rows], weights[rows]).item() for rows in manipulated]
    if detector.info.texture_power is not None:
        rules = hardened_thresholds(clean)
    else:
        rules = _plain_thresholds(clean, changed, detector.kind.threshold_headroom)

    def wrong_after_jpeg(images: list[Tensor], label: int, quality: int) -> float:
        # A patch holds whole JPEG blocks, so compressing it equals compressing its photo.
        chosen = [images[index] for index in evenly_spaced(len(images), _TRIAL_IMAGES)]
        samples = [rows[evenly_spaced(len(rows), _TRIAL_PATCHES)] for rows in chosen]
        votes = score(detector, compressed(validation.images[torch.cat(samples)], quality))
        by_image = zip(votes.split([len(rows) for rows in samples]), samples, strict=True)
        pooled = [judge.pool(some, weights[rows]).item() for some, rows in by_image]
        return float(np.mean([rules.label_of(score) == 1 - label for score in pooled]))

    for quality in _QUALITIES:
        if (
            wrong_after_jpeg(pristine, PRISTINE, quality) > _MAX_FRAMED
            or wrong_after_jpeg(manipulated, MANIPULATED, quality) > _MAX_MISSED
        ):
            break
        rules = replace(rules, lowest_jpeg_quality=quality)
    return rules


def _in_batches(images: Images) -> Iterable[Tensor]:
    return images.split(256) if isinstance(images, Tensor) else (torch.ones(len(images), 1),)


def _plain_thresholds(clean: list[float], changed: list[float], headroom: float) -> PhotoThresholds:
    # Pristine photos from new cameras score higher than the validation photos. Raise the
    # threshold as far as 90% of the manipulated photos allow, up to 3.
    raised = headroom * min(float(np.quantile(changed, _MANIPULATED_UNDECIDED)), MAX_VOTE / 2)
    high = max(0.0, float(np.quantile(clean, 1 - _FALSE_ALARMS)), raised)
    # Few misses matter more than few undecided photos only once the misses become many.
    bounds = np.quantile(changed, _MISSES)
    low = min(0.0, float(np.clip(np.quantile(clean, 1 - _PRISTINE_UNDECIDED), *bounds)))
    return PhotoThresholds(low, high, lowest_jpeg_quality=100)


def hardened_thresholds(clean: list[float]) -> PhotoThresholds:
    """Only the pristine photos set them, as any room above those is an attacker's gain."""
    low, high = np.quantile(clean, 1 - np.array(_HARDENED_SHARES), method="higher").tolist()
    # Of a few photos, the highest says little of the next. So their spread is added.
    spread = float(np.std(clean)) * min(1, _FEW_PHOTOS / len(clean)) ** 2
    return PhotoThresholds(low + spread, high + spread + 1e-3, lowest_jpeg_quality=100)


def _rows_by_image(patches: Patches, voting: Tensor, label: int, min_votes: int) -> list[Tensor]:
    """The rows of the voting patches of each image of one class that has enough of them."""
    rows = (voting & ((patches.labels != PRISTINE) == label)).nonzero()[:, 0]
    _, counts = patches.versions[rows].unique_consecutive(return_counts=True)
    return [some for some in rows.split(counts.tolist()) if len(some) >= min_votes]


def set_false_alarms(detector: Detector, validation: Patches, false_alarms: float) -> None:
    """Move the threshold, so that this share of the pristine validation patches is flagged."""
    pristine = validation.images[validation.labels == PRISTINE]
    _move_threshold(detector, score(detector, pristine), false_alarms)


def _move_threshold(detector: Detector, pristine_scores: Tensor, false_alarms: float) -> float:
    shift = threshold_for(pristine_scores, false_alarms).item()
    detector.threshold.add_(shift)
    return shift


def finish(
    detector: Detector,
    data: Dataset,
    recipe: dict[str, Any],
    seed: int,
    false_alarms: float | None,
) -> None:
    """Calibrate the threshold if asked, measure on the validation part, and fill in `info`."""
    detector.eval()
    validation, classes = data.validation, data.output
    logits = class_logits(detector, validation.images, classes)
    if false_alarms is not None:
        classes.require_pristine("a false-alarm rate")
        pristine = lead_over(logits[validation.labels == PRISTINE])
        logits = with_threshold(logits, _move_threshold(detector, pristine, false_alarms))
    measured = summarise_logits(logits, validation.labels, validation.scenes, classes)
    if not measured.accuracy.value > 1 / len(classes.classes) + 0.05:
        log.warning(
            "this detector is no better than chance: %s on the validation images; "
            "it needs more images or training, or the task leaves no trace",
            measured.accuracy,
        )
    task = data.task.name
    # A new fit outdates the bounds of a detector for any photo. A new head keeps the pooling.
    power = detector.info.texture_power if detector.info.protection else recipe.get("texture_power")
    detector.info = replace(detector.info, operations={}, texture_power=power)
    seen = [*data.hashes["train"], *data.hashes["validation"]]
    detector.info = replace(
        detector.info.having_seen(seen, (data.signatures[file] for file in seen)),
        photo_thresholds=calibrate(PhotoDetector(detector), validation, lead_over(logits)),
        task=None if task == "none" else task,
        first=data.task.first.name,
        then=data.task.then.name,
        seed=seed,
        recipe=recipe,
        data={"name": data.name} | {part: len(hashes) for part, hashes in data.hashes.items()},
        accuracy={"validation": asdict(measured.accuracy)},
    )
