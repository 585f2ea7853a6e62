"""I-FGSM (Kurakin and colleagues, 2017), and MI-FGSM (Dong and colleagues, 2018)."""

from dataclasses import dataclass

import torch

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem
from rdfs.attacks.searches.sign_steps import budget_radius, sign_steps
from rdfs.settings import Count, NonNegative, Share


@dataclass(frozen=True, kw_only=True)
class IFGSM(Attack):
    """Repeated sign steps, of the smallest size on a grid that reaches the margin.

    Attributes:
        steps: the most steps of each size.
        grid, largest_step: the sizes are the multiples of `grid` up to `largest_step`, on the
            scale of [0, 1].
        momentum: the share of the past direction that is kept. Above 0 this is MI-FGSM.
    """

    steps: Count = 20
    grid: Share = 0.001
    largest_step: Share = 0.1
    momentum: NonNegative = 0.0

    def search(self, problem: Problem) -> None:
        rows = problem.rows
        if problem.budget:
            radius = budget_radius(problem)
            step = 2.5 * radius / self.steps
            sign_steps(problem, rows, problem.originals, step, radius, self.steps, self.momentum)
            return
        for multiple in range(1, max(1, round(self.largest_step / self.grid)) + 1):
            step = torch.full_like(problem.needed[rows], 255 * self.grid * multiple)
            start, radius = problem.originals[rows], step * self.steps
            rows = rows[~sign_steps(problem, rows, start, step, radius, self.steps, self.momentum)]
            if not len(rows):
                break


@dataclass(frozen=True, kw_only=True)
class MIFGSM(IFGSM):
    """I-FGSM with momentum."""

    momentum: NonNegative = 0.2
