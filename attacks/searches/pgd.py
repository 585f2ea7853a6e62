"""PGD (Madry and colleagues, 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Active, Problem, dot, has_direction, per_image
from rdfs.attacks.searches.bracket import bracket
from rdfs.core.settings import Fraction, NonNegativeInt, PositiveInt

# A radius up to half a grey level rounds to no change, so the search is on the excess.
_UNSEEN, _FIRST_EXCESS = 0.5, 0.1
# A step that loses margin makes the next ones shorter, down to a share of the first.
_SHRINK, _SHORTEST = 0.7, 1 / 8
# The gradients at the random start say little of what the ball holds.
_STEPS_BEFORE_GIVING_UP = 2


@dataclass(frozen=True, kw_only=True)
class PGD(Attack):
    """Sign steps from a random start inside the smallest L∞ ball that reaches the margin.

    The model sees each iterate rounded to 8 bits. A sample leaves a ball as soon as it reaches
    the margin, or its gradient promises too little even at the best corner within reach.

    Attributes:
        epsilon: the largest radius, on the scale of [0, 1].
        step: the first step at that radius. It shrinks with the radius.
        searches: the radii that are tried from the first that works, that one included. With 0
            the radius is fixed at `epsilon`.
    """

    epsilon: Fraction = 0.3
    step: Fraction = 0.05
    steps: PositiveInt = 40
    searches: NonNegativeInt = 3

    suits_photos: ClassVar[bool] = True

    def search(self, problem: Problem) -> None:
        # One draw serves all samples, so none depends on its place in the batch.
        generator = torch.Generator().manual_seed(self.seed)
        noise = 2 * torch.rand(problem.originals.shape[1:], generator=generator) - 1
        noise = noise.to(problem.originals.device)

        def within(radius: Tensor, rows: Tensor) -> Tensor:
            return self._walk(problem, rows, per_image(radius), noise)

        largest = torch.full_like(problem.needed, 255 * self.epsilon)
        if problem.budget:
            within(torch.full_like(largest, problem.budget.radius(noise.numel())), problem.rows)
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

    def _walk(self, problem: Problem, rows: Tensor, radius: Tensor, noise: Tensor) -> Tensor:
        """Returns which rows went far enough."""
        reached = torch.zeros_like(problem.rows, dtype=torch.bool)
        samples = problem[rows]
        lower = (samples.originals - radius).clamp_(min=0)
        upper = (samples.originals + radius).clamp_(max=255)
        step = radius * (self.step / self.epsilon)
        active = Active(
            samples=samples,
            images=samples.originals.addcmul(radius, noise).clamp_(lower, upper),
            lower=lower,
            upper=upper,
            step=step,
            shortest=_SHORTEST * step,
        )
        for number in range(self.steps + 1):
            samples = active.samples
            rounded = samples.as_files(active.images) if problem.budget else active.images.round()
            margins, gradients = samples.gradient(rounded)
            far_enough = samples.record(rounded, margins)
            if number:
                shorter = (_SHRINK * active.step).clamp_(min=active.shortest)
                active.step = shorter.where(per_image(margins < active.margins), active.step)
            active.margins, signs = margins, gradients.sign()
            active.images = active.images.addcmul(active.step, signs).clamp_(
                active.lower, active.upper
            )
            if not number:
                continue  # Hardly any sample leaves at its random start, so nobody waits to see.
            reached[samples.rows] = far_enough
            if number < _STEPS_BEFORE_GIVING_UP or problem.budget:
                hopeful = has_direction(gradients)
            else:
                corner = rounded.addcmul(active.step, signs, value=self.steps - number)
                corner = corner.clamp_(active.lower, active.upper).round_()
                hopeful = margins + dot(gradients, corner.sub_(rounded)) > samples.needed
            if not active.keep(hopeful.masked_fill_(far_enough, False)):
                break
        return reached[rows]
