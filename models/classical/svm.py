"""A support vector machine, with settings chosen by cross-validation and Platt's probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rdfs.core.settings import LISTED, PositiveFloat
from rdfs.models.classical.learner import Fitted, Learner, Samples, folds_by_photo

Grid = Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=32), LISTED]

_MAX_SEARCHED = 1000


class Trial(NamedTuple):
    """A cross-validated log-loss, with its γ and C, and the slope from decision to log-odds."""

    loss: float
    gamma: float
    cost: float
    slope: float


@dataclass(frozen=True, kw_only=True)
class Svm(Learner):
    """An SVM, fitted by scikit-learn.

    Attributes:
        kernel: `rbf` is exp(−γ|x − y|²), `linear` is x·y, and `polynomial` is (γ x·y + 1)^degree.
        gamma, cost: the values of γ and C that cross-validation chooses from. The features are
            scaled to a total variance of 1, so γ has no unit.
    """

    normalise: bool = False
    kernel: Literal["rbf", "linear", "polynomial"] = "rbf"
    degree: Annotated[int, Field(ge=2, le=6)] = 3
    gamma: Grid = (0.1, 0.5, 2.5)
    cost: Grid = (100.0,)
    folds: Annotated[int, Field(ge=2, le=20)] = 5

    shapes: ClassVar[Mapping[str, str]] = {"vectors": "sk", "weights": "s", "bias": "", "gamma": ""}

    def fit(self, samples: Samples, seed: int) -> dict[str, Any]:
        return self.solved(samples, self.best_trial(samples, seed))

    def solved(self, samples: Samples, trial: Trial) -> dict[str, Any]:
        _, gamma, cost, slope = trial
        values = torch.from_numpy(samples.values)
        gram = self._kernel(self._base(values, values), gamma).numpy()
        support, weights, bias = _solve(gram, samples.labels, cost)
        fitted = {"weights": slope * weights, "bias": slope * bias, "gamma": gamma}
        return fitted | {"vectors": samples.values[support]}

    def score(self, fitted: Fitted, values: Tensor) -> Tensor:
        similarity = self._kernel(self._base(values, fitted["vectors"]), fitted["gamma"])
        return similarity @ fitted["weights"] + fitted["bias"]

    def best_trial(self, samples: Samples, seed: int) -> Trial:
        rows = np.random.default_rng(seed).permutation(len(samples.labels))[:_MAX_SEARCHED]
        samples = samples[np.sort(rows)]
        values, labels = torch.from_numpy(samples.values), samples.labels
        base, splits = self._base(values, values), folds_by_photo(samples, self.folds)
        trials = []
        for gamma in (1.0,) if self.kernel == "linear" else self.gamma:
            gram = self._kernel(base, gamma).numpy()
            decisions = np.zeros((len(self.cost), len(labels)))
            for fit, test in splits:
                square = gram.take(fit, axis=0).take(fit, axis=1)
                for held_out, cost in zip(decisions, self.cost, strict=True):
                    support, weights, bias = _solve(square, labels[fit], cost)
                    held_out[test] = (weights @ gram[fit[support]])[test] + bias
            for held_out, cost in zip(decisions, self.cost, strict=True):
                loss, slope = _platt(held_out, labels)
                trials.append(Trial(loss, gamma, cost, slope))
        return min(trials)

    def _base(self, values: Tensor, vectors: Tensor) -> Tensor:
        """The part of the kernel that does not depend on γ."""
        return squared_distances(values, vectors) if self.kernel == "rbf" else values @ vectors.T

    def _kernel(self, base: Tensor, gamma: float | Tensor) -> Tensor:
        if self.kernel == "rbf":
            return (-gamma * base).exp_()
        return base if self.kernel == "linear" else (gamma * base + 1) ** self.degree


def squared_distances(values: Tensor, vectors: Tensor) -> Tensor:
    lengths = values.square().sum(dim=1, keepdim=True) + vectors.square().sum(dim=1)
    return lengths.addmm_(values, vectors.T, alpha=-2)


def _solve(
    gram: np.ndarray, labels: np.ndarray, cost: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The support vectors' rows and signed weights, and the bias. The classes count alike."""
    from sklearn import config_context
    from sklearn.svm import SVC

    balance = dict(enumerate(len(labels) / (2 * np.bincount(labels))))
    # These checks would take longer than most fits.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        svm = SVC(C=cost, kernel="precomputed", class_weight=balance, random_state=0)
        svm.fit(gram, labels)
    return svm.support_, svm.dual_coef_[0], svm.intercept_[0]


def _platt(decisions: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The log-loss and slope of Platt's sigmoid. It has no offset, so a decision of 0 is 50%."""
    from scipy.optimize import minimize_scalar

    # Platt's soft targets keep the slope finite when no sample is wrong.
    sizes = np.bincount(labels)[labels]
    agreement, doubt = decisions * (2 * labels - 1), 1 / (sizes + 2)

    def loss(log_slope: float) -> float:
        odds = np.exp(log_slope) * agreement
        return float((np.logaddexp(0, -odds) + doubt * odds) @ (0.5 / sizes))

    best = minimize_scalar(loss, bounds=(-5, 5), method="bounded", options={"xatol": 0.01})
    return best.fun, float(np.exp(best.x))
