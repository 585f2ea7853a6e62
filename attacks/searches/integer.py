"""Our own attack: the least distortion, sought directly among 8-bit images."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.budget import round_within
from rdfs.attacks.problem import Problem, has_direction, per_image
from rdfs.settings import Count

# The allowance may double in the first steps, and later change by this share a step.
_FREE_STEPS, _TRUST = 5, 0.3
_CREEP = 0.02
_LEAST_UPDATE = 0.05
# A gain smaller than this share of the squared error (0.02 dB) is no reason to go on.
_PROGRESS = 0.005


@dataclass(frozen=True, kw_only=True)
class Integer(Attack):
    """Our own: searches directly among 8-bit images, for the least distortion in few steps.

    For a linear model, the best whole-valued change within a squared-error allowance is its
    gradient, scaled and rounded. Each step makes that change afresh from a running mean of the
    gradients, and corrects the allowance by Newton's method. As nothing is kept but the mean,
    no early choice of pixel can trap the search.

    Attributes:
        steps: the most gradients for one sample.
        patience: a solved sample leaves after this many steps without progress.
    """

    steps: Count = 300
    patience: Count = 10

    def search(self, problem: Problem) -> None:
        rows, files = problem.rows, problem.originals
        direction, allowance = torch.zeros_like(files), torch.zeros_like(problem.needed)
        best, stale = torch.full_like(allowance, torch.inf), torch.zeros_like(rows)
        highest = -best
        for step in range(self.steps):
            margins, gradients = problem.gradient(files, rows)
            problem.record(files, rows, margins)
            originals, solved = problem.originals[rows], problem.solved[rows]

            direction.lerp_(gradients, max(_LEAST_UPDATE, 1 / (1 + step / 2)))
            free = direction * (originals != torch.where(direction > 0, 255, 0))
            if problem.budget:
                allowance = allowance.fill_(
                    problem.budget.squared_error * min(1, (step + 1) / _FREE_STEPS)
                )
                cost = -problem.best_margin[rows]
            else:
                shortfall = (problem.needed[rows] - margins).nan_to_num(0)
                wanted = _corrected(allowance, shortfall, free, files - originals, solved, step)
                # Where more change gave less margin, the direction is at fault and not the size.
                held = ~solved & (margins <= highest)
                allowance = torch.where(held, allowance * (1 + _CREEP), wanted)
                highest = torch.fmax(highest, margins)
                cost = problem.best_error[rows]
            progress = (cost + _PROGRESS * cost.abs() < best) | ~solved
            best, stale = cost.where(progress, best), (stale + 1) * ~progress

            stay = (stale < self.patience) & has_direction(free)
            if not stay.any():
                break
            if not stay.all():
                state = (rows, originals, direction, free, allowance, best, stale, highest)
                rows, originals, direction, free, allowance, best, stale, highest = (
                    t[stay] for t in state
                )
            reach = problem.budget.largest_change if problem.budget else 255
            files = originals + _best_change(free, allowance, originals, reach)


def _corrected(
    allowance: Tensor, shortfall: Tensor, slopes: Tensor, changes: Tensor, solved: Tensor, step: int
) -> Tensor:
    """The squared error that should just reach the margin, at the price of the next best move."""
    price = (slopes.abs() / (2 * changes.abs() + 1)).flatten(1).amax(dim=1).clamp(min=1e-30)
    area = slopes.shape[1:].numel()
    if step == 0:
        return (0.7 * shortfall / price).clamp(1, area)
    limit = (allowance * (1 if step < _FREE_STEPS else _TRUST)).clamp(min=1)
    # An unsolved sample grows ever faster, so it cannot creep up on the margin for good.
    floor = torch.where(solved, -limit, allowance * min(0.005 * step, _TRUST))
    return (allowance + (shortfall / price).clamp(floor, limit)).clamp(1, area * 255**2)


def _best_change(slopes: Tensor, allowance: Tensor, originals: Tensor, reach: int) -> Tensor:
    peak = slopes.flatten(1).abs().amax(dim=1)
    # At this scale the steepest pixel alone would overspend.
    generous = slopes / per_image(peak) * per_image(allowance.sqrt() + 1)
    all_fit = per_image(allowance >= slopes[0].numel() * reach**2)
    generous = torch.where(all_fit, reach * slopes.sign(), generous)
    changes = round_within(generous, allowance.ceil(), reach)
    return changes.clamp_(-originals, 255 - originals)
