"""A small neural network on whitened features."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from rdfs.core.settings import PositiveFloat, PositiveInt
from rdfs.models.classical.learner import Fitted, Learner, Samples

_RIDGE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Mlp(Learner):
    """One layer of `units` tanh units, fitted by L-BFGS with the L2 `penalty`."""

    units: Annotated[int, Field(ge=1, le=1024)] = 20
    penalty: PositiveFloat = 3.0
    iterations: PositiveInt = 200

    shapes: ClassVar[Mapping[str, str]] = {"first": "kh", "shift": "h", "last": "h", "bias": ""}

    def fit(self, samples: Samples, seed: int) -> dict[str, Any]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        # Moments of one subband are all but equal, and their small differences hold the evidence.
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(samples.values.T)))
        whitening = axes / np.sqrt(variances + _RIDGE / len(variances))
        # The smaller class is repeated, so that the two count alike.
        most = np.bincount(samples.labels).max()
        rows = np.concatenate(
            [np.resize(np.flatnonzero(samples.labels == c), most) for c in (0, 1)]
        )
        network = MLPClassifier(
            (self.units,),
            "tanh",
            solver="lbfgs",
            alpha=self.penalty,
            max_iter=self.iterations,
            random_state=seed % 2**32,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(samples.values[rows] @ whitening, samples.labels[rows])
        (first, last), (shift, bias) = network.coefs_, network.intercepts_
        return {"first": whitening @ first, "shift": shift, "last": last[:, 0], "bias": bias[0]}

    def score(self, fitted: Fitted, values: Tensor) -> Tensor:
        return (values @ fitted["first"] + fitted["shift"]).tanh() @ fitted["last"] + fitted["bias"]
