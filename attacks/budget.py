"""A limit on distortion, and the rounding of changes that keeps to one."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from rdfs.metrics.distortion import squared_error_at

# Sizes of changes are counted in bins of 2%, from under half a level to 2^17 levels.
_BINS_AN_OCTAVE, _OCTAVES = 32, 18
_BINS = _BINS_AN_OCTAVE * _OCTAVES


@dataclass(frozen=True)
class Budget:
    """The most squared error in all, and the most change of one value, in grey levels."""

    squared_error: float
    largest_change: int

    @classmethod
    def of(cls, psnr: float | None, linf: int | None, values: int) -> "Budget":
        largest = 255 if linf is None else linf
        by_psnr = math.inf if psnr is None else math.floor(squared_error_at(psnr, values))
        return cls(min(by_psnr, values * largest**2), largest)

    def radius(self, values: int) -> float:
        """The L∞ radius that spends the budget when most of the values move that far."""
        return min(max(1.5 * math.sqrt(self.squared_error / values), 1), self.largest_change)

    def allows(self, changes: Tensor) -> Tensor:
        flat = changes.flatten(1)
        allowed = flat.square().sum(dim=1) <= self.squared_error
        if self.largest_change < 255:
            allowed &= peak_of(flat) <= self.largest_change
        return allowed

    def fit(self, changes: Tensor) -> Tensor:
        """Whole changes within the budget: these, scaled down as little as will do, and rounded."""
        return round_within(changes, self.squared_error, self.largest_change)


def peak_of(images: Tensor) -> Tensor:
    """Each sample's largest magnitude."""
    return images.flatten(1).abs().amax(dim=1)


def round_within(changes: Tensor, squared_error: Tensor | float, reach: int) -> Tensor:
    """`round(scale × changes)` within ±reach, at the largest scale up to 1 that fits.

    A histogram of the changes' sizes gives the squared error at every scale in one product, where
    a bisection would launch a hundred kernels.
    """
    flat = changes.flatten(1)
    limit = squared_error[:, None] if isinstance(squared_error, Tensor) else squared_error
    errors, scales, one = _rounding_table(flat.device, reach)
    bins = flat.abs().clamp_(min=0.25).log2_().add_(1 + 1 / _BINS_AN_OCTAVE).mul_(_BINS_AN_OCTAVE)
    bins = bins.clamp_(0, _BINS - 1).long()
    histogram = flat.new_zeros(len(flat), _BINS).scatter_add_(1, bins, one.expand_as(flat))
    fitting = (histogram @ errors <= limit).sum(dim=1)
    # The table's errors are upper bounds, so one scale surely fits, and the other surely does not.
    both = (flat[:, None] * scales[fitting]).round_().clamp_(-reach, reach)
    under, over = both.square().unbind(dim=1)
    # Equal changes round up at the same scale, so take as many of those as still fit.
    total = (over - under).cumsum(dim=1).add_(under.sum(dim=1, keepdim=True))
    return both[:, 1].where(total <= limit, both[:, 0]).view_as(changes)


@lru_cache(maxsize=8)
def _rounding_table(device: torch.device, reach: int) -> tuple[Tensor, Tensor, Tensor]:
    """The most squared error of a change in each bin at each rising scale; and pairs of scales.

    If `n` of the scales fit, pair `n` is the last of them and one a little past it.
    """
    steps = torch.arange(_BINS, device=device)
    tops = 2 ** (steps / _BINS_AN_OCTAVE - 1) * 1.001
    tops[-1:].fill_(1e30)
    scales = 2 ** ((steps + 1 - _BINS) / _BINS_AN_OCTAVE)
    errors = (tops[:, None] * scales).round().clamp(max=reach).square()
    errors[0].zero_()  # Under half a level.
    padded = torch.cat([scales.new_zeros(1), scales, scales.new_ones(3)])
    return errors, torch.stack([padded[:-3], padded[3:]], dim=1)[..., None], scales.new_ones(())


def along(direction: Tensor, peak: Tensor, error_budget: Tensor, reach: int) -> Tensor:
    """The whole changes in these directions that spend each squared error. `peak` is their own."""
    # At this scale the steepest pixel alone would overspend.
    scale = error_budget.sqrt().add_(1).div_(peak.clamp(min=1e-30))
    return round_within(direction * scale[:, None, None, None], error_budget.ceil(), reach)
