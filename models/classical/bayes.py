"""The Bayes classifier for two Gaussian classes of equal prior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from rdfs.core.settings import PositiveFloat
from rdfs.models.classical.learner import Fitted, Learner, Samples


@dataclass(frozen=True, kw_only=True)
class GaussianBayes(Learner):
    """A Gaussian for each class. `ridge` adds that share of the mean variance to its covariance."""

    ridge: PositiveFloat = 1e-4

    shapes: ClassVar[Mapping[str, str]] = {"centres": "2k", "whitening": "2kk", "offset": ""}

    def fit(self, samples: Samples, seed: int) -> dict[str, Any]:
        count = samples.values.shape[1]
        classes = [samples.values[samples.labels == label] for label in (0, 1)]
        covariances = np.stack([np.atleast_2d(np.cov(values.T, bias=True)) for values in classes])
        variances, axes = np.linalg.eigh(covariances + self.ridge / count * np.eye(count))
        return {
            "centres": np.stack([values.mean(axis=0) for values in classes]),
            "whitening": axes / np.sqrt(variances)[:, None],
            "offset": np.log(variances[0] / variances[1]).sum() / 2,
        }

    def score(self, fitted: Fitted, values: Tensor) -> Tensor:
        whitened = (values - fitted["centres"][:, None]) @ fitted["whitening"]
        pristine, manipulated = whitened.square().sum(dim=2)
        return (pristine - manipulated) / 2 + fitted["offset"]
