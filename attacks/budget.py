"""A limit on distortion, for attacks that seek the greatest margin within it."""

import math
from dataclasses import dataclass

from torch import Tensor

_BISECTIONS = 12


@dataclass(frozen=True)
class Budget:
    """The most squared error in all, and the most change of one value, in grey levels."""

    squared_error: float
    largest_change: int

    @classmethod
    def of(cls, psnr: float | None, linf: int | None, values: int) -> "Budget":
        largest = 255 if linf is None else linf
        by_psnr = math.inf if psnr is None else math.floor(values * 255**2 / 10 ** (psnr / 10))
        return cls(min(by_psnr, values * largest**2), largest)

    def radius(self, values: int) -> float:
        """The L∞ radius that spends the budget when most of the values move that far."""
        return min(max(1.5 * math.sqrt(self.squared_error / values), 1), self.largest_change)

    def allows(self, changes: Tensor) -> Tensor:
        flat = changes.flatten(1)
        small = flat.abs().amax(dim=1) <= self.largest_change
        return small & (flat.square().sum(dim=1) <= self.squared_error)

    def fit(self, changes: Tensor) -> Tensor:
        """Whole changes within the budget: these, scaled down as little as will do, and rounded."""
        return round_within(changes, changes.new_tensor(self.squared_error), self.largest_change)


def round_within(changes: Tensor, squared_error: Tensor, reach: int) -> Tensor:
    """`round(scale × changes)` within ±reach, at the largest scale up to 1 that fits."""
    flat, limit = changes.flatten(1), squared_error.reshape(-1, 1)

    def rounded(scale: Tensor) -> Tensor:
        return (flat * scale).round_().clamp_(-reach, reach)

    low, high = flat.new_zeros(len(flat), 1), flat.new_ones(len(flat), 1)
    for _ in range(_BISECTIONS):
        scale = (low + high) / 2
        fits = rounded(scale).square_().sum(dim=1, keepdim=True) <= limit
        low, high = scale.where(fits, low), high.where(fits, scale)
    # Equal changes round up at the same scale, so take as many of those as still fit.
    under, over = rounded(low), rounded(high)
    spent = under.square()
    total = (over.square() - spent).cumsum(dim=1) + spent.sum(dim=1, keepdim=True)
    return over.where(total <= limit, under).view_as(changes)
