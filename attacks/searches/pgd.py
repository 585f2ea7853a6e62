"""PGD (Madry and colleagues, 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem, per_image
from rdfs.attacks.searches.bracket import bracket
from rdfs.attacks.searches.sign_steps import budget_radius, sign_steps

# Any radius up to half a grey level rounds to no change.
_SMALLEST_RADIUS = 0.6


@dataclass(frozen=True, kw_only=True)
class PGD(Attack):
    """Sign steps from a random start inside the smallest L∞ ball that reaches the margin.

    Attributes:
        epsilon: the largest radius, on the scale of [0, 1].
        step: the step at that radius. It shrinks with the radius.
        searches: bisections of the radius. With 0 the radius is fixed at `epsilon`.
    """

    epsilon: float = 0.3
    step: float = 0.05
    steps: int = 40
    searches: int = 2

    def search(self, problem: Problem) -> None:
        # One draw serves all samples, so none depends on its place in the batch.
        generator = torch.Generator().manual_seed(self.seed)
        noise = 2 * torch.rand(problem.originals.shape[1:], generator=generator) - 1
        noise = noise.to(problem.originals.device)

        def within(radius: Tensor, rows: Tensor) -> Tensor:
            start = problem.originals[rows] + per_image(radius) * noise
            step = radius * self.step / self.epsilon
            return sign_steps(problem, rows, start, step, radius, self.steps)

        if problem.budget:
            within(budget_radius(problem), problem.rows)
            return
        largest = 255 * self.epsilon
        first = torch.full_like(problem.needed, _SMALLEST_RADIUS if self.searches else largest)
        bracket(within, problem.rows, first, largest, bisections=self.searches)
