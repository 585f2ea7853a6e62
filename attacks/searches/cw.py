"""The L2 attack of Carlini and Wagner (2017)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.budget import peak_of
from rdfs.attacks.problem import Active, Problem, per_image
from rdfs.attacks.searches.bracket import bracket
from rdfs.core.settings import PositiveFloat, PositiveInt
from rdfs.metrics.distortion import squared_error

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

    steps: PositiveInt = 300
    searches: PositiveInt = 1
    learning_rate: PositiveFloat = 0.005
    patience: PositiveInt = 40

    suits_photos: ClassVar[bool] = True

    def search(self, problem: Problem) -> None:
        _, gradients = problem.gradient(problem.originals, problem.rows)
        steepest = peak_of(gradients)
        usable = steepest.nonzero()[:, 0]
        # At this c the steepest pixel would move by six levels, whatever the logits' scale.
        start = 12 / steepest[usable]
        bracket(
            lambda constant, rows: self._minimise(problem, constant, rows),
            usable,
            start,
            ceiling=start * 4**6,
            bisections=self.searches - 1,
            growth=4,
        )

    def _minimise(self, problem: Problem, constant: Tensor, rows: Tensor) -> Tensor:
        reached = torch.zeros_like(problem.rows, dtype=torch.bool)
        samples = problem[rows]
        position = ((samples.originals - _CENTRE) / _HALF_RANGE).atanh_()
        active = Active(
            samples=samples,
            constant=constant,
            position=position,
            mean=torch.zeros_like(position),
            power=torch.zeros_like(position),
            lowest_loss=torch.full_like(constant, torch.inf),
            stale_steps=torch.zeros_like(rows),
            pace=torch.ones_like(constant),
            reached=reached[: len(rows)].clone(),
        )
        for step in range(1, self.steps + 1):
            samples, squashed = active.samples, active.position.tanh()
            images = (_HALF_RANGE * squashed).add_(_CENTRE)
            rounded = images.round().clamp_(0, 255)
            margins, gradients = samples.gradient(rounded)
            errors = squared_error(rounded, samples.originals)
            far_enough = samples.record(rounded, margins, errors)
            active.reached |= far_enough
            reached[samples.rows] = active.reached

            weight = active.constant.masked_fill(far_enough, 0)
            loss = errors.addcmul(weight, samples.needed - margins)
            active.stale_steps.add_(1).masked_fill_(loss < active.lowest_loss, 0)
            active.lowest_loss = torch.fmin(active.lowest_loss, loss)
            # Half the loss's gradient in tanh space; Adam does not mind the scale.
            slope = images.sub_(samples.originals).addcmul_(
                per_image(weight), gradients, value=-0.5
            )
            self._adam_step(active, slope.addcmul(slope, squashed.square_(), value=-1), step)
            if step == 1:
                continue  # No sample can leave yet, so nobody waits to see.
            if not active.keep((active.stale_steps < self.patience) & (active.pace > _LAST_PACE)):
                break
        return reached[rows]

    def _adam_step(self, active: Active, slope: Tensor, step: int) -> None:
        active.mean.lerp_(slope, 1 - _BETAS[0])
        active.power.lerp_(slope.square_(), 1 - _BETAS[1])
        slower = (active.pace * _DECAY).clamp_(max=_FIRST_PACE)
        active.pace = slower.where(active.reached, active.pace)
        size = self.learning_rate * (1 - _BETAS[1] ** step) ** 0.5 / (1 - _BETAS[0] ** step)
        move = per_image(active.pace) * active.mean
        active.position.addcdiv_(move, active.power.sqrt().add_(1e-10), value=-size)
