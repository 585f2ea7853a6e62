"""Auto-PGD (Croce and Hein, 2020), for L2 and L∞."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.budget import along, peak_of
from rdfs.attacks.problem import Active, Problem, has_direction, length_of, per_image, unit
from rdfs.attacks.searches.bracket import bracket
from rdfs.core.settings import PositiveInt

# The paper's α and ρ: the weight of the new step, and the share of steps that must gain.
_ALPHA, _RHO = 0.75, 0.75
# The first radius of a search without a budget is that of this change in every value.
_FIRST_CHANGE = {"l2": 1 / 8, "linf": 1.0}


@dataclass(frozen=True, kw_only=True)
class APGD(Attack):
    """Auto-PGD: steps with momentum, whose size halves whenever they stop gaining.

    With P the projection onto the ball and η the step size, which starts at twice the radius:

        z ← P(x + η · direction(gradient))
        x ← P(x + α · (z − x) + (1 − α) · (x − previous x))

    At checkpoints that come ever sooner, η halves and x goes back to the best point, unless most
    steps gained. The model sees each iterate as an 8-bit file, so what is found needs no rounding.

    Attributes:
        norm: the ball. By default it is `linf` if that is the only budget, and otherwise `l2`.
        searches: without a budget, the radii that are tried from the first that works.
    """

    steps: PositiveInt = 100
    norm: Literal["l2", "linf"] | None = None
    searches: PositiveInt = 4

    suits_photos: ClassVar[bool] = True

    @property
    def _ball(self) -> str:
        return self.norm or ("linf" if self.linf and not self.psnr else "l2")

    def search(self, problem: Problem) -> None:
        values = problem.originals[0].numel()
        scale = math.sqrt(values) if self._ball == "l2" else 1
        if budget := problem.budget:
            radius = budget.squared_error**0.5 if self._ball == "l2" else budget.radius(values)
            self._climb(problem, torch.full_like(problem.needed, radius), problem.rows)
            return
        start = torch.full_like(problem.needed, _FIRST_CHANGE[self._ball] * scale)
        bracket(
            lambda radius, rows: self._climb(problem, radius, rows),
            problem.rows,
            start,
            ceiling=64 * scale,
            bisections=self.searches - 1,
        )

    def _climb(self, problem: Problem, radius: Tensor, rows: Tensor) -> Tensor:
        """Raises the margin within each row's radius. Returns which rows went far enough."""
        reached = torch.zeros_like(problem.rows, dtype=torch.bool)
        samples = problem[rows]
        start, lowest = torch.zeros_like(samples.originals), torch.full_like(radius, -torch.inf)
        active = Active(
            samples=samples, radius=radius, eta=2 * radius, change=start, previous=start
        )
        active.best, active.best_gradient = start, start
        active.highest = active.at_checkpoint = active.last_margin = lowest
        active.gains, active.was_halved = torch.zeros_like(radius), torch.ones_like(reached[rows])
        checkpoints = _checkpoints(self.steps)
        for step in range(self.steps + 1):
            files = self._as_files(problem, active)
            margins, gradients = active.samples.gradient(files)
            far_enough = active.samples.record(files, margins)
            _keep_the_best(active, margins, gradients)
            if step in checkpoints:
                gradients = _halve_where_stuck(active, gradients, checkpoints[step])
            self._step(problem, active, gradients, alpha=_ALPHA if step else 1)
            stay = has_direction(active.best_gradient)
            if not problem.budget:
                reached[active.samples.rows] = far_enough
                stay &= ~far_enough
            elif self.stop_early:
                stay &= -active.samples.cost <= active.samples.needed
            if not active.keep(stay):
                break
        return reached[rows]

    def _step(self, problem: Problem, active: Active, gradients: Tensor, alpha: float) -> None:
        direction = unit(gradients) if self._ball == "l2" else gradients.sign()
        here, momentum = active.change, active.change - active.previous
        aim = self._projected(problem, active, here.addcmul(per_image(active.eta), direction))
        moved = here.lerp(aim, alpha).add_(momentum, alpha=1 - alpha)
        active.previous, active.change = here, self._projected(problem, active, moved)

    def _projected(self, problem: Problem, active: Active, change: Tensor) -> Tensor:
        radius, originals = per_image(active.radius), active.samples.originals
        if self._ball == "linf":
            change = change.clamp_(-radius, radius)
        else:
            change = change.mul_((radius / length_of(change).clamp_(min=1e-30)).clamp_(max=1))
        return change.add_(originals).clamp_(0, 255).sub_(originals)

    def _as_files(self, problem: Problem, active: Active) -> Tensor:
        samples = active.samples
        if self._ball == "linf":
            return samples.as_files(samples.originals + active.change)
        # Plain rounding would lose a faint change, so it is scaled to spend the radius.
        error = active.radius.square().round()
        whole = along(active.change, peak_of(active.change), error, problem.reach)
        return whole.add_(samples.originals).clamp_(0, 255)


def _checkpoints(steps: int) -> dict[int, int]:
    """Each checkpoint's step, with the steps since the one before."""
    found, step, share = {}, 0, 0.22
    while step < steps:
        gap = max(1, int(share * steps))
        step, share = step + gap, max(share - 0.03, 0.06)
        found[step] = gap
    return found


def _keep_the_best(active: Active, margins: Tensor, gradients: Tensor) -> None:
    better = margins > active.highest
    active.best = active.change.where(per_image(better), active.best)
    active.best_gradient = gradients.where(per_image(better), active.best_gradient)
    active.highest = margins.where(better, active.highest)
    active.gains, active.last_margin = active.gains + (margins > active.last_margin), margins


def _halve_where_stuck(active: Active, gradients: Tensor, steps: int) -> Tensor:
    """Returns the gradients at the points from which the rows go on."""
    oscillates = active.gains < _RHO * steps
    stuck = oscillates | (~active.was_halved & (active.highest <= active.at_checkpoint))
    active.eta = torch.where(stuck, active.eta / 2, active.eta)
    active.change = active.best.where(per_image(stuck), active.change)
    active.was_halved, active.at_checkpoint = stuck, active.highest
    active.gains = torch.zeros_like(active.gains)
    return active.best_gradient.where(per_image(stuck), gradients)
