"""I-FGSM (Kurakin and colleagues, 2017), and MI-FGSM (Dong and colleagues, 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem, has_direction
from rdfs.attacks.searches.active import Active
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
            radius = problem.budget.radius(problem.originals[0].numel())
            self._walk(problem, rows, 2.5 * radius / self.steps, radius)
            return
        for multiple in range(1, max(1, round(self.largest_step / self.grid)) + 1):
            step = 255 * self.grid * multiple
            rows = rows[~self._walk(problem, rows, step, step * self.steps)]
            if not len(rows):
                break

    def _walk(self, problem: Problem, rows: Tensor, step: float, radius: float) -> Tensor:
        """Walk from the originals, within `radius` of them. Returns which rows went far enough.

        The iterates are real-valued, as in the papers. Each that its gradient expects to reach
        the margin is tried rounded, and a sample leaves once the rounded image does.
        """
        reached = torch.zeros_like(problem.rows, dtype=torch.bool)
        start = problem.originals[rows]
        active = Active(rows=rows, images=start, velocity=torch.zeros_like(start))
        for _ in range(self.steps):
            last, originals = active.images, problem.originals[active.rows]
            margins, gradients = problem.gradient(last, active.rows)
            length = gradients.abs().mean(dim=(1, 2, 3), keepdim=True).clamp(min=1e-30)
            active.velocity = self.momentum * active.velocity + gradients / length
            changes = (last + step * active.velocity.sign() - originals).clamp_(-radius, radius)
            active.images = (originals + changes).clamp_(0, 255)

            trying = (changes.abs() > 0.5).flatten(1).any(dim=1)
            if not problem.budget:
                expected = margins + (gradients * (active.images - last)).sum(dim=(1, 2, 3))
                trying &= expected > problem.needed[active.rows]
            tried = active.rows[trying]
            reached[tried] = problem.attempt(active.images[trying], tried)
            # Under a budget there is always more margin to gain.
            wanting = ~reached[active.rows] | bool(problem.budget)
            if not active.keep(wanting & has_direction(gradients)):
                break
        return reached[rows]


@dataclass(frozen=True, kw_only=True)
class MIFGSM(IFGSM):
    """I-FGSM with momentum."""

    momentum: NonNegative = 0.2
