"""Repeated steps along the gradient's sign, the core of I-FGSM, MI-FGSM and PGD."""

import torch
from torch import Tensor

from rdfs.attacks.problem import Problem, has_direction, per_image


def sign_steps(
    problem: Problem,
    rows: Tensor,
    start: Tensor,
    step: Tensor,
    radius: Tensor,
    steps: int,
    momentum: float = 0,
) -> Tensor:
    """Walk from `start`, within `radius` of the originals. Returns which rows went far enough.

    The iterates are real-valued, as in the papers. Each that its gradient expects to reach the
    margin is tried rounded, and a sample leaves once the rounded image does.
    """
    reached = torch.zeros_like(problem.rows, dtype=torch.bool)
    originals, everyone = problem.originals[rows], rows
    lower = (originals - per_image(radius)).clamp_(min=0)
    upper = (originals + per_image(radius)).clamp_(max=255)
    images, velocity = start.clamp(lower, upper), torch.zeros_like(start)
    for _ in range(steps):
        margins, gradients = problem.gradient(images, rows)
        direction = gradients
        if momentum:
            length = gradients.abs().mean(dim=(1, 2, 3), keepdim=True).clamp(min=1e-30)
            direction = velocity = momentum * velocity + gradients / length
        last, images = images, (images + per_image(step) * direction.sign()).clamp_(lower, upper)

        trying = ((images - problem.originals[rows]).abs() > 0.5).flatten(1).any(dim=1)
        if not problem.budget:
            expected = margins + (gradients * (images - last)).sum(dim=(1, 2, 3))
            trying &= expected > problem.needed[rows]
        reached[rows[trying]] = problem.attempt(images[trying], rows[trying])
        # Under a budget there is always more margin to gain.
        stay = has_direction(gradients) & (~reached[rows] | bool(problem.budget))
        if not stay.any():
            break
        if not stay.all():
            state = (rows, images, velocity, step, lower, upper)
            rows, images, velocity, step, lower, upper = (each[stay] for each in state)
    return reached[everyone]


def budget_radius(problem: Problem) -> Tensor:
    """The L∞ radius that spends the budget when most values move that far."""
    assert problem.budget
    typical = (problem.budget.squared_error / problem.originals[0].numel()) ** 0.5
    return torch.full_like(
        problem.needed, min(max(1.5 * typical, 1), problem.budget.largest_change)
    )
