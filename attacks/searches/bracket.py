"""Finds, for each sample, the least strength at which an attack goes far enough."""

from collections.abc import Callable

import torch
from torch import Tensor

from rdfs.attacks.budget import peak_of
from rdfs.attacks.problem import Active, Problem, per_image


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
    ceiling = ceiling if isinstance(ceiling, Tensor) else torch.full_like(start, ceiling)
    zeros = torch.zeros_like(start)
    active = Active(
        rows=rows,
        strength=start.minimum(ceiling),
        ceiling=ceiling,
        low=zeros,
        high=zeros + torch.inf,
        refined=zeros,
    )
    while len(rows):
        tried = active.strength
        worked = goes_far_enough(tried, active.rows)
        active.low, active.high = active.low.where(worked, tried), tried.where(worked, active.high)
        found = active.high < torch.inf
        active.refined = active.refined + found
        # The geometric mean; or, while nothing has failed, one step down.
        between = active.low.maximum(active.high / growth**2).mul_(active.high).sqrt_()
        active.strength = between.minimum(tried * growth).minimum(active.ceiling)
        if not active.keep(
            torch.where(found, active.refined <= bisections, tried < active.ceiling)
        ):
            break


def along_ray(problem: Problem, direction: Tensor, rows: Tensor, *, bisections: int) -> None:
    """The shortest move along `direction` that goes far enough once it is rounded."""
    peak = peak_of(direction)
    unit = torch.zeros_like(problem.originals)
    unit[rows] = direction / per_image(peak.clamp(min=1e-30))

    def attempt(length: Tensor, some: Tensor) -> Tensor:
        return problem.attempt(problem.originals[some] + per_image(length) * unit[some], some)

    bracket(attempt, rows[peak > 0], torch.ones_like(peak[peak > 0]), 255, bisections=bisections)
