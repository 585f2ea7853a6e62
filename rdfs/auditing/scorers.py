"""An attacker's view of a detector: any function from images to scores."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rdfs.compute.devices import device_of
from rdfs.compute.logits import LogitModel, scores_of, two_classes
from rdfs.models import Detector
from rdfs.models.composite import JoinedHeads

# From N×1×P×P images to N scores. Above zero is manipulated.
Scorer = Callable[[Tensor], Tensor]


class AsModel(LogitModel):
    """A scorer as a classifier on the detector's device. `lift` is added to every score."""

    lift: Tensor

    def __init__(self, scorer: Scorer, beside: nn.Module, lift: float = 0) -> None:
        super().__init__()
        self.scorer = scorer
        self.register_buffer("lift", torch.tensor(lift, device=device_of(beside)))

    def forward(self, images: Tensor) -> Tensor:
        return two_classes(self.scorer(images) + self.lift)


def scorer_of(detector: Detector) -> Scorer:
    return lambda images: scores_of(detector(images))


def members_of(detector: Detector) -> tuple[Detector, ...]:
    head = detector.head.layers
    return head.detectors if isinstance(head, JoinedHeads) else (detector,)


def pessimistic(scores: Tensor, sign: int) -> Tensor:
    """A mean over the first axis that leans to the judges who are not fooled yet."""
    spread = scores.detach().std(dim=0, correction=0) + 1
    return sign * spread * ((sign * scores / spread).logsumexp(dim=0) - math.log(len(scores)))
