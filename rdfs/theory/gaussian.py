"""Closed forms for two Gaussian classes, a detector on reduced features, and the best attack."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.special import ndtr

from rdfs.core.errors import UsageError, require


@dataclass(frozen=True)
class Reduced:
    """The best detector on the first k reduced features, for each k from 1. Index k − 1.

    Attributes:
        z: the full detector's z-value.
        eta: the share of z² that the reduced detector keeps.
        overlap: θ/α, the share of an attack's push that reaches the reduced detector.
        angle: in degrees, between the projected attack and the one that would be best.
    """

    z: float
    eta: np.ndarray
    overlap: np.ndarray
    angle: np.ndarray

    def error(self, alpha: float = 0) -> np.ndarray:
        """The probability of a miss, when every sample is moved α times its way to the boundary.

        With α = 0 there is no attack, and this is the false-alarm probability too.
        """
        theta = alpha * self.overlap
        variance = (self.eta + theta**2 - 2 * self.eta * theta).clip(min=1e-12)
        return ndtr(-self.z * (self.eta - theta) / np.sqrt(variance))


@dataclass(frozen=True)
class GaussianModel:
    """Two Gaussian classes (Chen and colleagues, 2019).

    Args:
        mean: that of manipulated images' features. Pristine ones have its negative.
        covariance: that of both classes.
    """

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def independent(cls, n: int, z: float) -> Self:
        return cls(np.full(n, z / np.sqrt(n)), np.eye(n))

    @classmethod
    def dependent(cls, n: int, z: float, rng: np.random.Generator, *, normalised: bool) -> Self:
        """Uniform variances, randomly rotated; then scaled unevenly, unless `normalised`."""
        rotation, _ = np.linalg.qr(rng.standard_normal((n, n)))
        covariance = rotation * rng.random(n) @ rotation.T
        if not normalised:
            scales = np.sqrt(rng.random(n))
            covariance *= np.outer(scales, scales)
        return cls(np.full(n, z / cls(np.ones(n), covariance).z), covariance)

    @cached_property
    def weights(self) -> np.ndarray:
        """The full detector says "manipulated" where `weights · features` is above zero."""
        return cho_solve(
            _factor(self.covariance, "the covariance is not positive definite"), self.mean
        )

    @property
    def z(self) -> float:
        return float(np.sqrt(self.mean @ self.weights))

    def unreduced(self) -> Reduced:
        return Reduced(self.z, eta=np.ones(1), overlap=np.ones(1), angle=np.zeros(1))

    def reduced(self, matrix: ArrayLike) -> Reduced:
        """The detectors that see `matrix[:k] @ features`, for every k at once."""
        rows = np.asarray(matrix, dtype=float)
        require(rows.shape[1:] == self.mean.shape, f"the matrix must be k×{len(self.mean)}")
        # The Cholesky factor of a leading block is the leading block of the factor.
        lower, _ = _factor(rows @ self.covariance @ rows.T, "the matrix has dependent rows")
        inverse = solve_triangular(lower, np.eye(len(rows)), lower=True)
        whitened, attack = inverse @ (rows @ self.mean), rows @ self.weights
        weights = np.cumsum(whitened[:, None] * inverse, axis=0)
        reach = weights @ attack
        cosine = reach / (np.linalg.norm(weights, axis=1) * np.sqrt(np.cumsum(attack**2)))
        return Reduced(
            self.z,
            eta=np.cumsum(whitened**2) / self.z**2,
            overlap=reach / (self.weights @ self.weights),
            angle=np.degrees(np.arccos(cosine.clip(-1, 1))),
        )


def random_selection(k: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """A k×n matrix that picks k different features.

    Args:
        k, n: how many features are kept, and how many there are.
        rng: the source of the choice.
    """
    return np.eye(n)[rng.permutation(n)[:k]]


def random_projection(k: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """A k×n matrix of random directions of unit length.

    Args:
        k, n: how many directions are kept, and how many features there are.
        rng: the source of the directions.
    """
    rows = rng.standard_normal((k, n))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _factor(matrix: np.ndarray, problem: str) -> tuple[np.ndarray, bool]:
    try:
        return cho_factor(matrix, lower=True)
    except np.linalg.LinAlgError:
        raise UsageError(problem) from None
