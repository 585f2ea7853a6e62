"""Accuracy, AUC and thresholds, from suspicion scores and labels."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rdfs.core.classes import CLASS_NAMES, PRISTINE, OutputSpec, is_flagged, lead_over
from rdfs.metrics.rates import Rate, rate


@dataclass(frozen=True)
class Evaluation:
    """A detector's figures on clean images.

    Attributes:
        accuracy: the mean of the classes' accuracies.
        detection, false_alarms: the shares of manipulated and of pristine images that are flagged.
        seen_images: how many photos were left out, as the detector was fitted on them.
        classes, confusion: a row for each true class, which counts the answers for each class.
        unit: what was counted: `patches` or whole `images`.
    """

    accuracy: Rate
    detection: Rate
    false_alarms: Rate
    auc: float
    seen_images: int = 0
    classes: tuple[str, ...] = CLASS_NAMES
    confusion: list[list[int]] = field(default_factory=list)
    unit: str = "patches"

    @property
    def better_than_chance(self) -> bool:
        # On two or three photos even a perfect score has an interval that reaches 50%.
        return self.accuracy.low > 1 / len(self.classes) or self.accuracy.value > 0.8

    @property
    def rates(self) -> dict[str, Any]:
        """Its main figures, as the columns of a table."""
        return {
            name: asdict(self)[name] for name in ("accuracy", "detection", "false_alarms", "auc")
        }

    def __str__(self) -> str:
        text = (
            f"balanced accuracy {self.accuracy} on {self.accuracy.count} {self.unit} of "
            f"{self.accuracy.images} {'images' if self.unit == 'patches' else 'scenes'}"
        )
        if self.detection.count:
            text += f"; detection {self.detection}; false alarms {self.false_alarms}"
            text += f"; AUC {self.auc:.4f}"
        text += "" if self.better_than_chance else "; not shown to be better than chance"
        return text if len(self.classes) == 2 else f"{text}\n{self._matrix()}"

    def _matrix(self) -> str:
        rows = [("true \\ answer", *self.classes)]
        rows += [(n, *map(str, row)) for n, row in zip(self.classes, self.confusion, strict=True)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def summarise(scores: Tensor, labels: Tensor, scenes: np.ndarray) -> Evaluation:
    """Rates from N suspicion scores of two classes, or from keys×N."""
    logits = torch.stack([torch.zeros_like(scores), scores], dim=-1)
    return summarise_logits(logits, labels, scenes, OutputSpec())


def summarise_logits(
    logits: Tensor, labels: Tensor, scenes: np.ndarray, classes: OutputSpec, seen_images: int = 0
) -> Evaluation:
    """Rates from N×classes logits in the data's order, or from keys×N×classes."""
    answers, count = logits.argmax(dim=-1), len(classes.classes)
    confusion = (labels * count + answers).flatten().bincount(minlength=count**2)
    scores, is_pristine = np.atleast_2d(lead_over(logits).numpy()), labels.numpy() == PRISTINE
    flagged, has_pristine = is_flagged(scores), classes.pristine is not None
    auc = np.mean([_auc(row[is_pristine], row[~is_pristine]) for row in scores])
    return Evaluation(
        accuracy=rate(answers == labels, scenes, class_weights(labels)),
        detection=rate(flagged, scenes, ~is_pristine & has_pristine),
        false_alarms=rate(flagged, scenes, is_pristine & has_pristine),
        auc=float(auc) if has_pristine else math.nan,
        seen_images=seen_images,
        classes=classes.classes,
        confusion=confusion.view(count, count).tolist(),
    )


def is_right(scores: Tensor, labels: Tensor) -> Tensor:
    """Which of N scores, or of keys×N, lie on the side of their label."""
    return is_flagged(scores) == (labels != PRISTINE)


def class_weights(labels: Tensor, pristine_weight: float = 1) -> Tensor:
    """A weight for each sample, so that the classes count alike, or the pristine one more."""
    weights = 1 / labels.bincount().double()
    weights[PRISTINE] *= pristine_weight
    return weights[labels]


def balanced_accuracy(logits: Tensor, labels: Tensor, pristine_weight: float = 1) -> float:
    """The mean of the classes' accuracies, from N×classes logits."""
    weights = class_weights(labels, pristine_weight)
    return (weights[logits.argmax(dim=1) == labels].sum() / weights.sum()).item()


def threshold_for(pristine_scores: Tensor, false_alarms: float) -> Tensor:
    """For each row, a threshold that at most that share of the pristine scores exceed."""
    ranked = pristine_scores.sort(dim=-1, descending=True).values
    highest_kept = ranked[..., int(false_alarms * ranked.shape[-1])]
    # Patches that tie, as flat ones do, must stay below it in any batch and on any device.
    return highest_kept + 1e-4 * (1 + highest_kept.abs())


def _auc(pristine: np.ndarray, manipulated: np.ndarray) -> float:
    # scikit-learn would add a second to the start of every command.
    ranked = np.sort(pristine)
    below = ranked.searchsorted(manipulated, "left") + ranked.searchsorted(manipulated, "right")
    return float(below.mean() / (2 * len(ranked)))
