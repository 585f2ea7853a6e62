"""PGD (Madry and colleagues, 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem, per_image
from rdfs.attacks.searches.bracket import bracket
from rdfs.attacks.searches.sign_steps import budget_radius, sign_steps
from rdfs.settings import Count, Share, Whole

# A radius up to half a grey level rounds to no change, so the search is on the excess.
_UNSEEN, _FIRST_EXCESS = 0.5, 0.1


@dataclass(frozen=True, kw_only=True)
class PGD(Attack):
    """Sign steps from a random start inside the smallest L∞ ball that reaches the margin.

    Attributes:
        epsilon: the largest radius, on the scale of [0, 1].
        step: the step at that radius. It shrinks with the radius.
        searches: the radii that are tried from the first that works, that one included. With 0
            the radius is fixed at `epsilon`.
    """

    epsilon: Share = 0.3
    step: Share = 0.05
    steps: Count = 40
    searches: Whole = 3

    def search(self, problem: Problem) -> None:
        # One draw serves all samples, so none depends on its place in the batch.
        generator = torch.Generator().manual_seed(self.seed)
        noise = 2 * torch.rand(problem.originals.shape[1:], generator=generator) - 1
        noise = noise.to(problem.originals.device)

        def within(radius: Tensor, rows: Tensor) -> Tensor:
            start = problem.originals[rows] + per_image(radius) * noise
            step = radius * self.step / self.epsilon
            return sign_steps(problem, rows, start, step, radius, self.steps)

        largest = torch.full_like(problem.needed, 255 * self.epsilon)
        if problem.budget:
            within(budget_radius(problem), problem.rows)
        elif not self.searches:
            within(largest, problem.rows)
        else:
            bracket(
                lambda excess, rows: within(_UNSEEN + excess, rows),
                problem.rows,
                torch.full_like(largest, _FIRST_EXCESS),
                largest - _UNSEEN,
                bisections=self.searches - 1,
                growth=3,
            )
