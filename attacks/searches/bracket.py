"""Finds, for each sample, the least strength at which an attack goes far enough."""

from collections.abc import Callable

import torch
from torch import Tensor

from rdfs.attacks.problem import Problem, per_image


def bracket(
    goes_far_enough: Callable[[Tensor, Tensor], Tensor],
    rows: Tensor,
    start: Tensor,
    ceiling: Tensor | float,
    *,
    bisections: int,
    growth: float = 2,
) -> None:
    """Raise each strength from `start` until it works or meets `ceiling`; then bisect it.

    The callback takes strengths and rows. Starting low matters, since against a detector of
    noise a strong attack can fail where a weak one succeeds.
    """
    strength = start.clamp(max=ceiling)
    low, high = torch.zeros_like(start), torch.full_like(start, torch.inf)
    refined = torch.zeros_like(start)
    active = torch.ones_like(start, dtype=torch.bool)
    while active.any():
        worked = torch.zeros_like(active)
        worked[active] = goes_far_enough(strength[active], rows[active])
        low, high = strength.where(active & ~worked, low), strength.where(worked, high)
        found = high.isfinite()
        refined += found
        active &= torch.where(found, refined <= bisections, strength < ceiling)
        between = torch.where(low > 0, (low * high).sqrt(), high / growth)
        strength = between.where(found, (strength * growth).clamp(max=ceiling))


def along_ray(problem: Problem, direction: Tensor, rows: Tensor, *, bisections: int) -> None:
    """The shortest move along `direction` that goes far enough once it is rounded."""
    peak = direction.flatten(1).abs().amax(dim=1)
    unit = torch.zeros_like(problem.originals)
    unit[rows] = direction / per_image(peak.clamp(min=1e-30))

    def attempt(length: Tensor, some: Tensor) -> Tensor:
        return problem.attempt(problem.originals[some] + per_image(length) * unit[some], some)

    bracket(attempt, rows[peak > 0], torch.ones_like(peak[peak > 0]), 255, bisections=bisections)
