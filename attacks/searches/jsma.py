"""JSMA (Papernot and colleagues, 2016)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem
from rdfs.core.settings import Fraction, PositiveInt


@dataclass(frozen=True, kw_only=True)
class JSMA(Attack):
    """Moves the most salient pixel, up or down, one pixel a step.

    Saliency is the margin's gradient: the wanted class's, less that of its rival.

    Attributes:
        theta: the size of a move, on the scale of [0, 1]. It is rounded to whole grey levels.
        largest_theta: a sample that fails starts again with moves 5 times the size, up to this.
        moves_per_pixel: how often one pixel may be moved.
    """

    theta: Fraction = 0.004
    largest_theta: Fraction = 0.1
    steps: PositiveInt = 2000
    moves_per_pixel: PositiveInt = 7

    def search(self, problem: Problem) -> None:
        rows, move = problem.rows, max(1, round(255 * self.theta))
        while len(rows):
            self._move_pixels(problem, rows, move)
            move *= 5
            rows = rows[~problem.solved[rows] & (move <= 255 * self.largest_theta)]

    def _move_pixels(self, problem: Problem, rows: Tensor, move: int) -> None:
        reach = problem.reach
        lower = (problem.originals - reach).clamp_(min=0).flatten(1)
        upper = (problem.originals + reach).clamp_(max=255).flatten(1)
        images = problem.originals.clone()
        values = images.view(len(images), -1)
        moves = torch.zeros_like(values, dtype=torch.int32)
        for _ in range(self.steps + 1):
            margins, gradients = problem.gradient(images[rows], rows)
            done = problem.record(images[rows], rows, margins)
            slopes = gradients.flatten(1)
            has_room = values[rows] != torch.where(slopes > 0, upper[rows], lower[rows])
            saliency = slopes.abs() * (has_room & (moves[rows] < self.moves_per_pixel))
            strongest, pixel = saliency.max(dim=1)
            direction = slopes.gather(1, pixel[:, None])[:, 0].sign()
            stay = ~done & (strongest > 0)
            rows, at = rows[stay], (rows[stay], pixel[stay])
            if not len(rows):
                break
            values[at] = (values[at] + move * direction[stay]).clamp(lower[at], upper[at])
            moves[at] += 1
