"""Our own attack: the least distortion, sought directly among 8-bit images."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.budget import Budget, along, peak_of
from rdfs.attacks.problem import Active, Problem, dot, length_of, per_image, unit
from rdfs.core.settings import PositiveInt

# The squared-error budget may double in the first steps, and later change by this share a step.
_FREE_STEPS, _TRUST_REGION = 5, 0.3
# The first budget is a little over what the gradient promises, and 60 dB at most.
_FIRST_OVERSHOOT, _FIRST_ERROR_A_VALUE = 1.3, 1 / 16
# An unsolved sample's budget grows by at least this share, so it cannot creep up on the margin.
_MIN_GROWTH, _GROWTH_IN_A_HURRY = 0.02, 0.5
_HURRY_FROM_VALUES = 4_000_000
_MIN_TURN, _FIRST_TURN = 0.036, 1.8
# After this many steps on a plateau, wide turns begin again, and throw the direction off it.
_RESTART_AFTER = 30
# A gain smaller than this share (0.09 dB of squared error) is no reason to go on.
_MIN_PROGRESS = 0.02
# Patience is 70 × the running mean of 1 − cos(gradient, direction).
_PATIENCE_PER_COSINE_DISTANCE = 70


@dataclass(frozen=True, kw_only=True)
class Integer(Attack):
    """Our own: searches directly among 8-bit images, for the least distortion in few steps.

    For a linear model, the best whole-valued change within a squared-error budget is its gradient,
    scaled and rounded. So the search keeps only a unit direction d and a budget B. With x the
    original, and m and g the margin and its gradient at the current file, step t is:

        d ← unit(d + (0.036 + 1.8 / (t + 0.5)) · unit(g))
        B ← B + (needed − m) / p, within a trust region
        file ← x + round(s · d), at the largest s for which the squared error is at most B

    The second line is Newton's method: p is what the best next move of one level gains in margin
    for each unit of squared error. As the change is made afresh from d in every step, no early
    choice of pixel can trap the search. With `psnr` or `linf`, B is the budget given.

    Attributes:
        steps: the most gradients for one sample.
        patience: a solved sample leaves after this many steps without progress. One whose
            gradients disagree, or that has a budget, may wait for up to `longest_wait`.
        hurry: grow the squared error by half in every step, and take the first success. That is the
            default for images of over 4 million values, where a step takes seconds.
    """

    steps: PositiveInt = 500
    patience: PositiveInt = 2
    longest_wait: PositiveInt = 25
    hurry: bool | None = None

    suits_photos: ClassVar[bool] = True

    def search(self, problem: Problem) -> None:
        zeros = torch.zeros_like(problem.needed)
        is_large = problem.originals[0].numel() > _HURRY_FROM_VALUES
        hurry = not problem.budget and (is_large if self.hurry is None else self.hurry)
        active = Active(
            samples=problem[problem.rows],
            rounded=problem.originals,
            direction=torch.zeros_like(problem.originals),
            turns=zeros + 0.5,
            lowest_cost=zeros + torch.inf,
            stale_steps=zeros,
        )
        if not problem.budget:
            active.slope = active.cosine_distance = active.error_budget = zeros
            active.highest_margin, active.plateau_steps = zeros - torch.inf, zeros
        for step in range(self.steps):
            margins, gradients = active.samples.gradient(active.rounded)
            active.samples.record(active.rounded, margins)
            cost = active.samples.cost
            if hurry and (cost < torch.inf).all():
                break
            pull = unit(gradients)
            free = _turn(active, pull)
            peak = peak_of(free)
            if problem.budget:
                changes = _spend(problem.budget, free, peak, step)
                patience: Tensor | int = max(self.longest_wait, self.patience)
            else:
                _follow_slope(active, gradients, pull, step)
                least = active.error_budget * (1 + _GROWTH_IN_A_HURRY)
                _correct_budget(active, margins, free, solved=cost < torch.inf, step=step)
                if hurry:
                    active.error_budget = active.error_budget.maximum(least * (cost == torch.inf))
                changes = along(free, peak, active.error_budget, 255)
                patience = _PATIENCE_PER_COSINE_DISTANCE * active.cosine_distance
                patience = patience.clamp_(self.patience, max(self.longest_wait, self.patience))
            active.rounded = (active.samples.originals + changes).clamp_(0, 255)
            stay = (_count_stale_steps(active, cost) < patience).logical_and_(peak)
            if self.stop_early and problem.budget:
                stay &= -cost <= active.samples.needed
            if not active.keep(stay):
                break


def _turn(active: Active, pull: Tensor) -> Tensor:
    """Turns the direction towards `pull`. Returns the part of it in which pixels can move."""
    # A plain mean of gradients that cancel is short, and the next would swing it round.
    angle = (_FIRST_TURN / active.turns).add_(_MIN_TURN)
    active.turns = active.turns + 1
    direction = active.direction.addcmul(per_image(angle), pull)
    active.direction = direction.div_(length_of(direction).clamp_(min=1e-30))
    originals = active.samples.originals
    return direction.clamp(-originals, 255 - originals)


def _follow_slope(active: Active, gradients: Tensor, pull: Tensor, step: int) -> None:
    """Running means of the margin's slope along the direction, and of how the two disagree."""
    slope, cosine = dot(gradients, active.direction), dot(pull, active.direction)
    active.slope = active.slope.lerp(slope, max(0.05, 1 / (1 + step / 2)))
    active.cosine_distance = active.cosine_distance.lerp(1 - cosine, max(0.2, 1 / max(step, 1)))


def _correct_budget(
    active: Active, margins: Tensor, free: Tensor, solved: Tensor, step: int
) -> None:
    """Newton's step towards the squared error that just reaches the margin."""
    budget, values = active.error_budget, free[0].numel()
    shortfall = (active.samples.needed - margins).nan_to_num_(0)
    # Moving a value from k levels of change to k + 1 adds 2k + 1 to the squared error.
    added_error = (active.rounded - active.samples.originals).abs_().mul_(2).add_(1)
    gain_per_error = peak_of(free / added_error) * active.slope.abs()
    missing = shortfall / gain_per_error.clamp_(min=1e-30)
    if step == 0:
        wanted = (_FIRST_OVERSHOOT * missing).clamp_(1, max(1, _FIRST_ERROR_A_VALUE * values))
    else:
        limit = (budget * (1 if step < _FREE_STEPS else _TRUST_REGION)).clamp_(min=1)
        floor = torch.where(solved, -limit, _MIN_GROWTH * budget)
        wanted = missing.clamp_(floor, limit).add_(budget).clamp_(1, values * 255**2)
    # Where more change gains no margin, the direction is at fault and not the size.
    on_plateau = ~solved & (margins <= active.highest_margin.add(shortfall, alpha=_MIN_PROGRESS))
    active.error_budget = torch.where(on_plateau, budget * (1 + _MIN_GROWTH), wanted)
    active.highest_margin = torch.fmax(active.highest_margin, margins)
    active.plateau_steps = (active.plateau_steps + 1).mul_(on_plateau)
    if step >= _RESTART_AFTER - 2:
        restart = active.plateau_steps % _RESTART_AFTER == _RESTART_AFTER - 1
        active.turns = active.turns.masked_fill(restart, 0.5)


def _count_stale_steps(active: Active, cost: Tensor) -> Tensor:
    """The steps since each solved sample's best image last got better by enough."""
    no_progress = cost.add(cost.abs(), alpha=_MIN_PROGRESS) >= active.lowest_cost
    no_progress &= cost < torch.inf
    active.lowest_cost = active.lowest_cost.where(no_progress, cost)
    active.stale_steps = (active.stale_steps + 1).mul_(no_progress)
    return active.stale_steps


def _spend(budget: Budget, free: Tensor, peak: Tensor, step: int) -> Tensor:
    """The best change within a budget that is given, which the first steps work up to."""
    error = min(1, (step + 1) / _FREE_STEPS) * budget.squared_error
    if error >= free[0].numel() * budget.largest_change**2:
        return budget.largest_change * free.sign()
    return along(free, peak, torch.full_like(peak, error), budget.largest_change)
