"""Rates with 95% intervals over source photos and keys.

Patches of one photo succeed and fail together, so they are not independent trials. The variance
is estimated between photos, and between keys, and turned into the number of independent trials
that would be as uncertain. Wilson's interval on that number stays within 0 and 1.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

_NORMAL_QUANTILE = 1.959964


@dataclass(frozen=True)
class Rate:
    """A share, its 95% interval, and what it was counted on. `count` sums over the keys."""

    value: float
    low: float
    high: float
    count: int
    images: int
    keys: int = 1

    def __str__(self) -> str:
        if not self.count:
            return "none counted"
        return f"{self.value:.1%} [{100 * self.low:.1f}, {100 * self.high:.1f}]"


def rate(hits: ArrayLike, photos: ArrayLike, weights: ArrayLike = 1.0) -> Rate:
    """The weighted share of `hits`, which are N, or keys×N. A weight of zero leaves one out."""
    share, variance, freedom, counts = _estimate(hits, photos, weights)
    count, images, keys = counts
    if not count:
        return Rate(math.nan, math.nan, math.nan, *counts)
    trials = float(images)
    # At 0 or 1 the data say nothing of the clustering, so each photo counts once.
    if 0 < share < 1 and images > 1:
        trials = min(count / keys, share * (1 - share) / max(variance, 1e-300))
        trials *= (_NORMAL_QUANTILE / float(stdtrit(freedom, 0.975))) ** 2
        # At worst, all the patches of a photo, or all the scores of a key, are one trial.
        trials = max(trials, min(images, keys if keys > 1 else images))
    pull = _NORMAL_QUANTILE**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = max(0.0, centre - reach), min(1.0, centre + reach)
    return Rate(share, min(low, share), max(high, share), *counts)


def balanced_accuracy(correct: ArrayLike, labels: ArrayLike, photos: ArrayLike) -> Rate:
    """The mean of the two classes' accuracies."""
    labels = np.asarray(labels)
    return rate(correct, photos, 1 / np.bincount(labels)[labels])


def difference(hits: ArrayLike, baseline: ArrayLike, photos: ArrayLike) -> Rate:
    """How far one rate lies above another on the same samples, with a paired t interval."""
    gaps = np.asarray(hits, dtype=float) - np.asarray(baseline, dtype=float)
    gap, variance, freedom, counts = _estimate(gaps, photos, 1.0)
    reach = float(stdtrit(freedom, 0.975)) * math.sqrt(variance) if counts[1] > 1 else 2.0
    return Rate(gap, max(gap - reach, -1.0), min(gap + reach, 1.0), *counts)


def _estimate(
    values: ArrayLike, photos: ArrayLike, weights: ArrayLike
) -> tuple[float, float, int, tuple[int, int, int]]:
    """A weighted mean, its variance and degrees of freedom, and its samples, photos and keys."""
    values = np.atleast_2d(np.asarray(values, dtype=float))
    weights = np.broadcast_to(np.asarray(weights, dtype=float), values.shape)
    _, photo = np.unique(photos, return_inverse=True)
    images, keys = len(np.unique(photo[weights.any(axis=0)])), len(values)
    counts = (int(np.count_nonzero(weights)), images, keys)
    if not images:
        return math.nan, math.nan, 1, counts
    mean = float((values * weights).sum() / weights.sum())
    pulls = weights * (values - mean) / weights.sum()
    groups = [(np.bincount(photo, pulls.sum(axis=0)), images), (pulls.sum(axis=1), keys)]
    parts = [(float(sums @ sums) * n / (n - 1), n - 1) for sums, n in groups if n > 1]
    variance = sum(part for part, _ in parts)
    # Satterthwaite's degrees of freedom for a sum of two variances.
    spread = sum(part**2 / freedom for part, freedom in parts)
    return mean, variance, max(1, round(variance**2 / spread) if spread else images - 1), counts
