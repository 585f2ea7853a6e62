"""Accuracy, AUC and thresholds, from suspicion scores and labels."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from rdfs.core.specs import PRISTINE, is_flagged
from rdfs.metrics.rates import Rate, rate


@dataclass(frozen=True)
class Evaluation:
    """A detector's figures on clean images.

    Attributes:
        accuracy: the mean of the classes' accuracies.
        detection, false_alarms: the shares of manipulated and of pristine images that are flagged.
        seen_images: how many photos were left out, as the detector was fitted on them.
    """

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


def summarise(
    scores: Tensor, labels: Tensor, scenes: np.ndarray, seen_images: int = 0
) -> Evaluation:
    """Rates from N scores, or from keys×N."""
    values, is_pristine = np.atleast_2d(scores.numpy()), labels.numpy() == PRISTINE
    flagged = is_flagged(values)
    return Evaluation(
        accuracy=rate(is_right(scores, labels), scenes, class_weights(labels)),
        detection=rate(flagged, scenes, ~is_pristine),
        false_alarms=rate(flagged, scenes, is_pristine),
        auc=float(np.mean([_auc(row[is_pristine], row[~is_pristine]) for row in values])),
        seen_images=seen_images,
    )


def is_right(scores: Tensor, labels: Tensor) -> Tensor:
    """Which of N scores, or of keys×N, lie on the side of their label."""
    return is_flagged(scores) == (labels != PRISTINE)


def class_weights(labels: Tensor, pristine_weight: float = 1) -> Tensor:
    """A weight for each sample, so that the classes count alike, or the pristine one more."""
    weights = 1 / labels.bincount().double()
    weights[PRISTINE] *= pristine_weight
    return weights[labels]


def balanced_accuracy(scores: Tensor, labels: Tensor, pristine_weight: float = 1) -> float:
    """The mean of the classes' accuracies."""
    weights = class_weights(labels, pristine_weight)
    return (weights[is_right(scores, labels)].sum() / weights.sum()).item()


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
