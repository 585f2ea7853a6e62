"""The one-and-a-half-class classifier (Biggio and colleagues, 2015)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rdfs.models.classical.learner import Fitted, Learner, Samples, folds_by_photo
from rdfs.models.classical.svm import Svm, squared_distances

# The share of its class that a one-class SVM leaves outside.
_OUTSIDE = 0.05
_FINAL_GAMMA = 0.2


@dataclass(frozen=True, kw_only=True)
class OneAndAHalf(Learner):
    """A two-class SVM and a one-class SVM of each class, under a one-class SVM of the pristine.

    Whatever is unlike a pristine image in those three scores is called manipulated.
    """

    normalise: bool = False

    shapes: ClassVar[Mapping[str, str]] = {
        **Svm.shapes,
        **{"pristine_vectors": "ak", "pristine_weights": "a"},
        **{"manipulated_vectors": "bk", "manipulated_weights": "b"},
        **{"final_vectors": "c3", "final_weights": "c", "score_scale": "3"},
    }

    def fit(self, samples: Samples, seed: int) -> dict[str, Any]:
        # The last stage must see scores as they are on photos that the first has not seen.
        first, last = (samples[rows] for rows in folds_by_photo(samples, 3)[0])
        fitted = Svm().fit(first, seed)
        for label, name in enumerate(("pristine", "manipulated")):
            fitted |= _enclose(name, first.values[first.labels == label], gamma=1)
        tensors = {name: torch.as_tensor(array) for name, array in fitted.items()}
        scores = _first_stage(tensors, torch.from_numpy(last.values[last.labels == 0])).numpy()
        scale = scores.std(axis=0) + 1e-9
        return fitted | _enclose("final", scores / scale, _FINAL_GAMMA) | {"score_scale": scale}

    def score(self, fitted: Fitted, values: Tensor) -> Tensor:
        scores = _first_stage(fitted, values) / fitted["score_scale"]
        return _strangeness(fitted, "final", scores, _FINAL_GAMMA)


def _first_stage(fitted: Fitted, values: Tensor) -> Tensor:
    strange = [_strangeness(fitted, name, values, 1) for name in ("pristine", "manipulated")]
    return torch.stack([Svm().score(fitted, values), *strange], dim=1)


def _enclose(name: str, values: np.ndarray, gamma: float) -> dict[str, np.ndarray]:
    from sklearn.svm import OneClassSVM

    svm = OneClassSVM(gamma=gamma, nu=_OUTSIDE).fit(values)
    weights = svm.dual_coef_[0] / svm.offset_[0]
    return {f"{name}_vectors": svm.support_vectors_, f"{name}_weights": weights}


def _strangeness(fitted: Fitted, name: str, values: Tensor, gamma: float) -> Tensor:
    """Above zero outside the one-class SVM. As a logarithm, it keeps a slope far away."""
    distances = squared_distances(values, fitted[f"{name}_vectors"])
    return -(fitted[f"{name}_weights"].log() - gamma * distances).logsumexp(dim=1)
