"""Rates with 95% intervals over source photos and keys.

Patches of one photo succeed and fail together, so they are not independent trials. The variance
is estimated between photos, and between keys, and turned into the number of independent trials
that would be as uncertain. Wilson's interval on that number stays within 0 and 1.

Rare errors sit in few photos, and a sample may hold none of those, so its variance says nothing of
them. Near 0 and 1, an interval therefore also leaves room for the photos that it may have missed.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, stdtrit

_NORMAL_QUANTILE = 1.959964
_RARE, _COMMON = 0.1, 0.4
_FEW_EVENTS = 3.5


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
    estimate = _estimate(hits, photos, weights)
    share, counts = estimate.mean, (estimate.count, estimate.images, estimate.keys)
    if not estimate.count:
        return Rate(math.nan, math.nan, math.nan, *counts)
    # At worst, all the patches of a photo, or all the scores of a key, are one trial.
    trials = estimate.photos
    if 0 < share < 1 and estimate.images > 1:
        measured = share * (1 - share) / max(estimate.variance, 1e-300)
        measured = min(measured, estimate.count / estimate.keys)
        measured *= (_NORMAL_QUANTILE / estimate.quantile) ** 2
        trials = max(measured, min(trials, estimate.keys) if estimate.keys > 1 else trials)
    rare = min(share, 1 - share)
    low, high = _wilson(rare, trials)
    if 0 < (events := rare * trials) < _FEW_EVENTS:
        # Wilson's lower limit is too high after very few events (Brown, Cai and DasGupta, 2001).
        low = min(low, float(gammaincinv(events, 0.05)) / trials)
    seen = _NORMAL_QUANTILE * math.sqrt(rare * (1 - rare) / trials)
    with_unseen = rare + math.hypot(seen, _rarity(rare) * _unseen_share(estimate.photos))
    high = max(high, min(with_unseen, _wilson(rare, estimate.photos)[1]))
    low, high = (low, high) if share <= 0.5 else (1 - high, 1 - low)
    return Rate(share, min(low, share), max(high, share), *counts)


def _wilson(share: float, trials: float) -> tuple[float, float]:
    pull = _NORMAL_QUANTILE**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def _unseen_share(photos: float) -> float:
    """The share of all photos that could be of a kind of which a sample of so many holds none."""
    return _wilson(0, photos)[1]


def _rarity(share: float) -> float:
    """1 for a rare event, falling to 0 for one so common that the sample shows how it clusters."""
    return float(np.interp(share, (_RARE, _COMMON), (1, 0)))


def difference(hits: ArrayLike, baseline: ArrayLike, photos: ArrayLike) -> Rate:
    """How far one rate lies above another on the same samples, with a paired t interval."""
    gaps = np.asarray(hits, dtype=float) - np.asarray(baseline, dtype=float)
    estimate, unseen = _estimate(gaps, photos, 1.0), 2.0
    seen = estimate.quantile * math.sqrt(estimate.variance)
    if estimate.images > 1:
        unseen = _unseen_share(estimate.photos)
    rarity = _rarity(np.abs(gaps).mean()) if gaps.size else 1
    # Photos that agree by chance have no variance, which does not make the difference certain.
    gap, reach = estimate.mean, max(math.hypot(seen, rarity * unseen), unseen)
    counts = (estimate.count, estimate.images, estimate.keys)
    return Rate(gap, max(gap - reach, -1.0), min(gap + reach, 1.0), *counts)


@dataclass(frozen=True)
class _Estimate:
    """A weighted mean, its variance and t quantile, and what it was counted on."""

    mean: float
    variance: float
    quantile: float
    photos: float  # Kish's effective number, which is lower where a few photos weigh most.
    count: int
    images: int
    keys: int


def _estimate(values: ArrayLike, photos: ArrayLike, weights: ArrayLike) -> _Estimate:
    values = np.atleast_2d(np.asarray(values, dtype=float))
    weights = np.broadcast_to(np.asarray(weights, dtype=float), values.shape)
    _, photo = np.unique(photos, return_inverse=True)
    images, keys = len(np.unique(photo[weights.any(axis=0)])), len(values)
    counts = (int(np.count_nonzero(weights)), images, keys)
    if not images:
        return _Estimate(math.nan, math.nan, math.nan, 0, *counts)
    mean = float((values * weights).sum() / weights.sum())
    pulls = weights * (values - mean) / weights.sum()
    groups = [(np.bincount(photo, pulls.sum(axis=0)), images), (pulls.sum(axis=1), keys)]
    parts = [(float(sums @ sums) * n / (n - 1), n - 1) for sums, n in groups if n > 1]
    variance = sum(part for part, _ in parts)
    # Satterthwaite's degrees of freedom for a sum of two variances.
    spread = sum(part**2 / freedom for part, freedom in parts)
    freedom = max(1, round(variance**2 / spread) if spread else images - 1)
    masses = np.bincount(photo, weights.sum(axis=0))
    effective = float(masses.sum() ** 2 / (masses @ masses))
    return _Estimate(mean, variance, float(stdtrit(freedom, 0.975)), effective, *counts)
