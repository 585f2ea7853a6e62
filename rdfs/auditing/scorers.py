"""An attacker's view of a detector: any function from images to scores."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn

from rdfs.core.compute.devices import device_of
from rdfs.core.compute.logits import LogitModel, two_classes
from rdfs.core.errors import ModelError
from rdfs.models import Detector
from rdfs.models.detector import FeatureDetector, Scorer


class ScorerModel(LogitModel):
    """A scorer as a classifier on the detector's device. `lift` is added to every score."""

    lift: Tensor

    def __init__(self, scorer: Scorer, beside: nn.Module, lift: float = 0) -> None:
        super().__init__()
        # As a submodule, the detector shows an attack the layers that it can speed up.
        self.scorer, self.beside = scorer, beside
        self.register_buffer("lift", torch.tensor(lift, device=device_of(beside)))

    def forward(self, images: Tensor) -> Tensor:
        return two_classes(self.scorer(images) + self.lift)


def pessimistic(scores: Tensor, sign: int) -> Tensor:
    """A mean over the first axis that leans to the judges who are not fooled yet."""
    spread = scores.detach().std(dim=0, correction=0) + 1
    return sign * spread * ((sign * scores / spread).logsumexp(dim=0) - math.log(len(scores)))


class JoinedFeatures(nn.Module):
    """The features of all the detectors inside one, side by side. Some may have none."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        leaves = _leaves(detector)
        self.parts = nn.ModuleList(leaf for leaf in leaves if isinstance(leaf, FeatureDetector))
        self.is_complete = len(self.parts) == len(leaves) and all(map(_has_tensor, self.parts))

    def forward(self, images: Tensor) -> Tensor:
        parts = cast(list[FeatureDetector], self.parts)
        return torch.cat([part.extract(images).flatten(1).float() for part in parts], dim=1)


def _leaves(detector: Detector) -> list[Detector]:
    parts = detector.parts()
    return (
        [detector] if parts[0] is detector else [leaf for part in parts for leaf in _leaves(part)]
    )


def _has_tensor(detector: Any) -> bool:
    """A user's features may come as a tuple, which only their own head can read."""
    try:
        return detector.feature_count() > 0
    except ModelError:
        return False
