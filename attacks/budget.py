"""A limit on distortion, for attacks that seek the greatest margin within it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_BISECTIONS = 14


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

    def allows(self, changes: Tensor) -> Tensor:
        flat = changes.flatten(1)
        small = flat.abs().amax(dim=1) <= self.largest_change
        return small & (flat.square().sum(dim=1) <= self.squared_error)

    def fit(self, changes: Tensor) -> Tensor:
        """Whole changes within the budget: these, scaled down as little as will do, and rounded."""
        changes = changes.clamp(-self.largest_change, self.largest_change)
        whole = changes.round()
        over = ~self.allows(whole)
        whole[over] = round_within(changes[over], changes.new_tensor(self.squared_error))
        return whole


def round_within(changes: Tensor, squared_error: Tensor) -> Tensor:
    """`round(scale × changes)` at the largest scale up to 1 that keeps to `squared_error`."""
    flat = changes.flatten(1)
    # Sign steps give many equal changes, which would otherwise all round at one scale.
    golden = torch.arange(flat.shape[1], device=flat.device) * 0.618034 % 1
    flat = flat * (1 - 0.02 * golden)
    low, high = flat.new_zeros(len(flat), 1), flat.new_ones(len(flat), 1)
    for _ in range(_BISECTIONS):
        scale = (low + high) / 2
        fits = (flat * scale).round_().square_().sum(dim=1) <= squared_error
        low, high = scale.where(fits[:, None], low), high.where(fits[:, None], scale)
    return (flat * low).round_().view_as(changes)
