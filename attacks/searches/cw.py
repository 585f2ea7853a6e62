"""The L2 attack of Carlini and Wagner (2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem, has_direction, per_image
from rdfs.attacks.result import squared_error
from rdfs.attacks.searches.bracket import bracket
from rdfs.settings import Count, Positive

# Half a level wider than the pixel range, so that black and white pixels can move.
_CENTRE, _HALF_RANGE = 127.5, 128.0
_BETAS = (0.8, 0.999)
# Once a sample has reached the margin its steps shrink, so that it settles on the boundary.
_DECAY, _LAST_PACE = 0.98, 0.06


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
        everyone, reached = rows, torch.zeros_like(problem.rows, dtype=torch.bool)
        position = ((problem.originals[rows] - _CENTRE) / _HALF_RANGE).atanh()
        mean, power = torch.zeros_like(position), torch.zeros_like(position)
        lowest, stale = torch.full_like(constant, torch.inf), torch.zeros_like(rows)
        pace = torch.ones_like(constant)
        for step in range(1, self.steps + 1):
            squashed, originals = position.tanh(), problem.originals[rows]
            images = _CENTRE + _HALF_RANGE * squashed
            files = images.round().clamp_(0, 255)
            margins, gradients = problem.gradient(files, rows)
            far_enough = problem.record(files, rows, margins)
            reached[rows] |= far_enough

            shortfall = (problem.needed[rows] - margins).where(~far_enough, 0)
            loss = squared_error(files, originals) + constant * shortfall
            stale = (stale + 1).where(~(loss < lowest), 0)
            lowest = torch.fmin(lowest, loss)

            slope = 2 * (images - originals) - per_image(constant * ~far_enough) * gradients
            slope *= 1 - squashed.square()
            mean.lerp_(slope, 1 - _BETAS[0])
            power.lerp_(slope.square(), 1 - _BETAS[1])
            scale = (power / (1 - _BETAS[1] ** step)).sqrt_().add_(1e-8)
            pace = (pace * _DECAY).where(reached[rows], pace)
            position -= (
                per_image(pace * self.learning_rate / (1 - _BETAS[0] ** step)) * mean / scale
            )

            stay = (stale < self.patience) & (pace > _LAST_PACE)
            if not stay.any():
                break
            if not stay.all():
                state = (rows, constant, position, mean, power, lowest, stale, pace)
                rows, constant, position, mean, power, lowest, stale, pace = (
                    t[stay] for t in state
                )
        return reached[everyone]
