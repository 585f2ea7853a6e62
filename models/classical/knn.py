"""A vote of the nearest training samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rdfs.core.settings import PositiveInt
from rdfs.models.classical.learner import Fitted, Learner, Samples


@dataclass(frozen=True, kw_only=True)
class NearestNeighbours(Learner):
    """A vote of neighbours. With `weighted`, a feature counts by how well it parts the classes."""

    neighbours: PositiveInt = 5
    weighted: bool = True

    shapes: ClassVar[Mapping[str, str]] = {"vectors": "nk", "votes": "n", "weights": "k"}

    def fit(self, samples: Samples, seed: int) -> dict[str, Any]:
        pristine, manipulated = (samples.values[samples.labels == label] for label in (0, 1))
        gaps = (pristine.mean(axis=0) - manipulated.mean(axis=0)) ** 2
        fisher = gaps / (samples.values.var(axis=0) + 1e-12)
        weights = fisher**2 if self.weighted else np.ones_like(fisher)
        return {"vectors": samples.values * weights, "votes": samples.labels, "weights": weights}

    def score(self, fitted: Fitted, values: Tensor) -> Tensor:
        distances = torch.cdist(values * fitted["weights"], fitted["vectors"])
        count = min(self.neighbours, distances.shape[1])
        votes = fitted["votes"][distances.topk(count, largest=False).indices].sum(dim=1)
        return ((votes + 0.5) / (count - votes + 0.5)).log()
