"""I-FGSM (Kurakin and colleagues, 2017), and MI-FGSM (Dong and colleagues, 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.budget import peak_of
from rdfs.attacks.problem import Active, Problem, dot, has_direction
from rdfs.core.settings import Fraction, NonNegativeFloat, PositiveInt


@dataclass(frozen=True, kw_only=True)
class IFGSM(Attack):
    """Repeated sign steps, of the smallest size on a grid that reaches the margin.

    Attributes:
        steps: the most steps of each size.
        grid, largest_step: the sizes are the multiples of `grid` up to `largest_step`, on the
            scale of [0, 1].
        momentum: the share of the past direction that is kept. Above 0 this is MI-FGSM.
    """

    steps: PositiveInt = 20
    grid: Fraction = 0.001
    largest_step: Fraction = 0.1
    momentum: NonNegativeFloat = 0.0

    suits_photos: ClassVar[bool] = True

    def search(self, problem: Problem) -> None:
        rows = problem.rows
        if problem.budget:
            radius = problem.budget.radius(problem.originals[0].numel())
            self._walk(problem, rows, 2.5 * radius / self.steps, radius)
            return
        for multiple in range(1, max(1, round(self.largest_step / self.grid)) + 1):
            rows = self._walk(problem, rows, 255 * self.grid * multiple, radius=None)
            if not len(rows):
                break

    def _walk(self, problem: Problem, rows: Tensor, step: float, radius: float | None) -> Tensor:
        """Walk from the originals, and within `radius` of them. Returns the rows that never left.

        The iterates are real-valued, as in the papers. Each that its gradient expects to reach
        the margin is tried rounded, and a sample leaves once the rounded image does.
        """
        samples = problem[rows]
        active = Active(samples=samples, images=samples.originals)
        if self.momentum:
            active.velocity = torch.zeros_like(active.images)
        for number in range(self.steps):
            samples, last = active.samples, active.images
            margins, gradients = samples.gradient(last)
            active.images = last.add(self._direction(active, gradients).sign(), alpha=step)
            if radius is not None:
                active.images.clamp_(samples.originals - radius, samples.originals + radius)
            active.images.clamp_(0, 255)
            if (number + 1) * step <= 0.5:
                continue  # Every change still rounds to nothing.
            if problem.budget:
                # There is always more margin to gain, so every iterate is tried.
                rounded = samples.as_files(active.images)
                samples.record(rounded, samples.margins(rounded))
                stay: Tensor | None = has_direction(gradients)
            else:
                stay = _try_the_promising(
                    active, margins + dot(gradients, active.images - last), gradients
                )
            if stay is not None and not active.keep(stay):
                return rows[:0]
        return active.samples.rows

    def _direction(self, active: Active, gradients: Tensor) -> Tensor:
        if not self.momentum:
            return gradients
        length = gradients.abs().mean(dim=(1, 2, 3), keepdim=True).clamp_(min=1e-30)
        return active.velocity.mul_(self.momentum).addcdiv_(gradients, length)


def _try_the_promising(active: Active, expected: Tensor, gradients: Tensor) -> Tensor | None:
    """Tries those iterates that should reach the margin. Returns who stays; None if all do."""
    samples, stay = active.samples, has_direction(gradients)
    changed = peak_of(active.images - samples.originals) > 0.5
    # A sample without a gradient gets its last try.
    tried = ((expected > samples.needed) & changed).where(stay, ~stay).nonzero()[:, 0]
    if not len(tried):
        return None
    some = samples if len(tried) == len(samples) else samples[tried]
    rounded = (active.images if some is samples else active.images[tried]).round()
    some.record(rounded, some.margins(rounded))
    return stay & (samples.cost == torch.inf)


@dataclass(frozen=True, kw_only=True)
class MIFGSM(IFGSM):
    """I-FGSM with momentum."""

    momentum: NonNegativeFloat = 0.2
