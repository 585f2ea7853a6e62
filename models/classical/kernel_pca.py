"""Kernel PCA, then an SVM, with the dimension chosen by the same cross-validation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rdfs.core.settings import LISTED, PositiveInt
from rdfs.models.classical.learner import Fitted, Samples
from rdfs.models.classical.svm import Grid, Svm, squared_distances

_PCA_GAMMA = 0.5


@dataclass(frozen=True, kw_only=True)
class ProjectedSvm(Svm):
    """An SVM on RBF kernel principal components (Schölkopf, Smola and Müller, 1998).

    The fitted `loss` is the cross-validated log-loss, by which to choose among features too.

    Attributes:
        dimensions: the numbers of components to choose from.
    """

    normalise: bool = True
    cost: Grid = (1.0, 10.0)
    dimensions: Annotated[tuple[PositiveInt, ...], Field(min_length=1), LISTED] = (
        10,
        20,
        40,
        100,
        200,
    )

    shapes: ClassVar[Mapping[str, str]] = {
        **Svm.shapes,
        **{"vectors": "sd", "anchors": "nk", "projection": "nd", "origin": "d", "loss": ""},
    }

    def fit(self, samples: Samples, seed: int) -> dict[str, Any]:
        from sklearn.decomposition import KernelPCA

        pca = KernelPCA(
            max(self.dimensions),
            kernel="rbf",
            gamma=_PCA_GAMMA,
            eigen_solver="dense",
            remove_zero_eig=True,
        )
        components = pca.fit_transform(samples.values)
        trials = []
        for count in sorted({min(dimension, components.shape[1]) for dimension in self.dimensions}):
            spread = np.linalg.norm(components[:, :count].std(axis=0))
            reduced = replace(samples, values=components[:, :count] / spread)
            trials.append((self.best_trial(reduced, seed), count, spread, reduced))
        best, count, spread, reduced = min(trials, key=lambda trial: trial[:2])
        projection = (pca.eigenvectors_ / np.sqrt(pca.eigenvalues_))[:, :count] / spread
        # Centring the kernel comes to subtracting the training set's mean projection.
        origin = (
            _similarity(*[torch.from_numpy(samples.values)] * 2).mean(dim=0).numpy() @ projection
        )
        own = {"anchors": samples.values, "projection": projection, "origin": origin}
        return self.solved(reduced, best) | own | {"loss": best.loss}

    def score(self, fitted: Fitted, values: Tensor) -> Tensor:
        components = _similarity(values, fitted["anchors"]) @ fitted["projection"]
        return super().score(fitted, components - fitted["origin"])


def _similarity(values: Tensor, anchors: Tensor) -> Tensor:
    return (-_PCA_GAMMA * squared_distances(values, anchors)).exp()
