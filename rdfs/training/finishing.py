"""What follows any fit: the threshold, and the record of how the detector came to be."""

from dataclasses import asdict, replace
from typing import Any

from rdfs.data import Dataset, Patches
from rdfs.errors import require
from rdfs.evaluation import summarise
from rdfs.models import Detector
from rdfs.photos.calibration import calibrate
from rdfs.progress import log
from rdfs.scoring import score, threshold_for
from rdfs.training.recipes import AnyHeadRecipe, Recipe


def check_false_alarms(false_alarms: float | None) -> None:
    require(
        false_alarms is None or 0 < false_alarms < 1,
        f"a false-alarm rate is a share between 0 and 1, such as 0.05; got {false_alarms}",
    )


def set_false_alarms(detector: Detector, validation: Patches, false_alarms: float) -> None:
    """Move the threshold, so that this share of the pristine validation patches is flagged."""
    pristine = validation.images[validation.labels == 0]
    detector.head.threshold += threshold_for(score(detector, pristine), false_alarms).item()


def finish(
    detector: Detector,
    data: Dataset,
    recipe: Recipe | AnyHeadRecipe | dict[str, Any],
    seed: int,
    false_alarms: float | None,
) -> None:
    """Calibrate the threshold if asked, measure on the validation part, and fill in `info`."""
    detector.eval()
    scores = score(detector, data.validation.images)
    if false_alarms is not None:
        shift = threshold_for(scores[data.validation.labels == 0], false_alarms)
        detector.head.threshold += shift.item()
        scores = scores - shift
    measured = summarise(scores, data.validation)
    if not measured.accuracy.value > 0.55:
        log.warning(
            "this detector is no better than chance: %s on the validation images; "
            "it needs more images or training, or the task leaves no trace",
            measured.accuracy,
        )
    task = data.task.manipulation.name
    seen = [*data.hashes["train"], *data.hashes["validation"]]
    detector.info = replace(
        detector.info.having_seen(seen, (data.signatures[file] for file in seen)),
        whole_image=calibrate(detector, data.validation, scores),
        task=None if task == "none" else task,
        first=data.task.first.name,
        then=data.task.then.name,
        seed=seed,
        recipe=recipe if isinstance(recipe, dict) else asdict(recipe),
        data={"name": data.name} | {part: len(hashes) for part, hashes in data.hashes.items()},
        accuracy={"validation": asdict(measured.accuracy)},
    )
