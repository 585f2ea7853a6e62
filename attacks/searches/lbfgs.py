"""The box-constrained L-BFGS attack (Szegedy and colleagues, 2014)."""

from collections import deque
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem, has_direction
from rdfs.attacks.searches.bracket import along_ray, bracket
from rdfs.core.settings import PositiveInt

_MEMORY = 8
_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 0.01
_TOLERANCE = 1e-3


@dataclass(frozen=True, kw_only=True)
class LBFGS(Attack):
    """L-BFGS on distortion + c × cross-entropy within the pixel range, with a search for c.

    Its real-valued optimum mostly rounds to nothing, so the change is then stretched until the
    rounded image reaches the margin.

    Attributes:
        steps: the most gradients for each c.
        searches: the values of c that are tried from the first that works, that one included.
    """

    steps: PositiveInt = 150
    searches: PositiveInt = 3

    suits_photos: ClassVar[bool] = True

    def search(self, problem: Problem) -> None:
        margins, gradients = problem.gradient(problem.originals, problem.rows)
        usable = has_direction(gradients)
        # A linear model would just reach the margin at this c.
        shortfall = (problem.needed - margins).abs()
        start = (4 * shortfall / gradients.flatten(1).square().sum(dim=1))[usable]
        changes = gradients

        def minimise(constant: Tensor, rows: Tensor) -> Tensor:
            images, margins = self._minimise(problem, constant, rows)
            reached = margins > problem.needed[rows]
            changes[rows[reached]] = (images - problem.originals[rows])[reached]
            return reached

        rows = problem.rows[usable]
        bracket(minimise, rows, start, start * 4**8, bisections=self.searches - 1, growth=4)
        along_ray(problem, changes[rows], rows, bisections=8)

    def _minimise(self, problem: Problem, constant: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Projected L-BFGS for all rows at once. Each backtracks by itself."""
        originals, shape = problem.originals[rows].flatten(1), problem.originals.shape[1:]

        def objective(points: Tensor, some: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            margins, gradients = problem.gradient(points.view(-1, *shape), rows[some])
            shortfall, changes = problem.needed[rows[some]] - margins, points - originals[some]
            loss = changes.square().sum(dim=1) + constant[some] * functional.softplus(shortfall)
            pull = (constant[some] * shortfall.sigmoid())[:, None] * gradients.flatten(1)
            return loss, 2 * changes - pull, margins

        active, points = torch.arange(len(rows), device=rows.device), originals.clone()
        losses, slopes, margins = objective(points, active)
        length = torch.ones_like(losses)
        history: deque[tuple[Tensor, Tensor]] = deque(maxlen=_MEMORY)
        for _ in range(self.steps - 1):
            here, slope = points[active], slopes[active]
            free = here != torch.where(slope < 0, 255, 0)
            descent = _descent(slope * free, [(s[active], y[active]) for s, y in history]) * free
            trial = (here + length[active, None] * descent).clamp_(0, 255)
            loss, new_slope, margin = objective(trial, active)
            promised = (slope * (trial - here)).sum(dim=1).clamp(max=0)
            accept = loss < losses[active] + _SUFFICIENT_DECREASE * promised
            settled = accept & (losses[active] - loss < _TOLERANCE * loss)

            # Even a rejected trial tells the curvature.
            history.append((torch.zeros_like(points), torch.zeros_like(points)))
            history[-1][0][active], history[-1][1][active] = trial - here, new_slope - slope
            moved = active[accept]
            points[moved], slopes[moved] = trial[accept], new_slope[accept]
            losses[moved], margins[moved] = loss[accept], margin[accept]
            length[active] = torch.where(accept, 1, length[active] / 2)
            active = active[~settled & (length[active] > _SHORTEST_STEP)]
            if not len(active):
                break
        return points.view(-1, *shape), margins


def _descent(slope: Tensor, history: list[tuple[Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion. A pair without positive curvature is given no weight."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(dim=1, keepdim=True)

    direction, undo = -slope, []
    for moved, bent in reversed(history):
        curvature = dot(moved, bent)
        weight = torch.where(curvature > 1e-12, 1 / curvature, 0)
        share = weight * dot(moved, direction)
        direction = direction - share * bent
        undo.append((moved, bent, weight, share))
    direction = direction / 2  # The distortion term's own curvature.
    for moved, bent, weight, share in reversed(undo):
        direction = direction + (share - weight * dot(bent, direction)) * moved
    return direction
