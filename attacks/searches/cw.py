"""The L2 attack of Carlini and Wagner (2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem, has_direction, per_image
from rdfs.attacks.result import squared_error
from rdfs.attacks.searches.active import Active
from rdfs.attacks.searches.bracket import bracket
from rdfs.settings import Count, Positive

# Half a level wider than the pixel range, so that black and white pixels can move.
_CENTRE, _HALF_RANGE = 127.5, 128.0
_BETAS = (0.8, 0.999)
# Once a sample has reached the margin its steps shrink, so that it settles on the boundary.
_FIRST_PACE, _DECAY, _LAST_PACE = 0.5, 0.97, 0.06


@dataclass(frozen=True, kw_only=True)
class CarliniWagner(Attack):
    """Adam on distortion + c × the margin's shortfall, in tanh space, with a search for c.

    The model sees each iterate rounded to 8 bits, and the gradient passes straight through.

    Attributes:
        steps: the most Adam steps for each c.
        searches: the values of c that are tried from the first that works, that one included.
        patience: a sample leaves a run after this many steps without progress.
    """

    steps: Count = 300
    searches: Count = 1
    learning_rate: Positive = 0.005
    patience: Count = 40

    def search(self, problem: Problem) -> None:
        _, gradients = problem.gradient(problem.originals, problem.rows)
        usable = has_direction(gradients)
        # At this c the steepest pixel would move by six levels, whatever the logits' scale.
        start = 12 / gradients[usable].flatten(1).abs().amax(dim=1)
        bracket(
            lambda constant, rows: self._minimise(problem, constant, rows),
            problem.rows[usable],
            start,
            ceiling=start * 4**6,
            bisections=self.searches - 1,
            growth=4,
        )

    def _minimise(self, problem: Problem, constant: Tensor, rows: Tensor) -> Tensor:
        reached = torch.zeros_like(problem.rows, dtype=torch.bool)
        position = ((problem.originals[rows] - _CENTRE) / _HALF_RANGE).atanh()
        active = Active(
            rows=rows,
            constant=constant,
            position=position,
            mean=torch.zeros_like(position),
            power=torch.zeros_like(position),
            lowest=torch.full_like(constant, torch.inf),
            stale=torch.zeros_like(rows),
            pace=torch.ones_like(constant),
        )
        for step in range(1, self.steps + 1):
            squashed, originals = active.position.tanh(), problem.originals[active.rows]
            images = _CENTRE + _HALF_RANGE * squashed
            files = images.round().clamp_(0, 255)
            margins, gradients = problem.gradient(files, active.rows)
            far_enough = problem.record(files, active.rows, margins)
            reached[active.rows] |= far_enough

            shortfall = (problem.needed[active.rows] - margins).where(~far_enough, 0)
            loss = squared_error(files, originals) + active.constant * shortfall
            active.stale = (active.stale + 1).where(~(loss < active.lowest), 0)
            active.lowest = torch.fmin(active.lowest, loss)

            slope = 2 * (images - originals) - per_image(active.constant * ~far_enough) * gradients
            slope *= 1 - squashed.square()
            active.mean.lerp_(slope, 1 - _BETAS[0])
            active.power.lerp_(slope.square(), 1 - _BETAS[1])
            scale = (active.power / (1 - _BETAS[1] ** step)).sqrt_().add_(1e-8)
            slower = (active.pace * _DECAY).clamp(max=_FIRST_PACE)
            active.pace = slower.where(reached[active.rows], active.pace)
            size = active.pace * self.learning_rate / (1 - _BETAS[0] ** step)
            active.position -= per_image(size) * active.mean / scale

            if not active.keep((active.stale < self.patience) & (active.pace > _LAST_PACE)):
                break
        return reached[rows]
