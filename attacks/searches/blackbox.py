"""The integer black-box attack (Tondi, 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rdfs.attacks.problem import Active, Problem
from rdfs.attacks.searches.greedy import Pixel
from rdfs.core.settings import PositiveInt


@dataclass(frozen=True, kw_only=True)
class BlackBox(Pixel):
    """Needs only scores: tries each pixel at ±1, moves the best share of them, and repeats.

    Attributes:
        queries: the most images that the search may show the model, for each sample.
    """

    queries: PositiveInt = 100_000
    rounds: PositiveInt = 100_000

    needs_gradient: ClassVar[bool] = False

    def _slopes(self, problem: Problem, active: Active, number: int) -> Tensor:
        slopes = torch.zeros_like(active.images).flatten(1)
        generator = torch.Generator().manual_seed(self.seed + number)
        shuffled = torch.randperm(slopes.shape[1], generator=generator).to(slopes.device)
        for at, row in enumerate(active.rows.split(1)):
            # The round's trials, and a restart, come out of the same queries.
            left = (self.queries - int(problem.queries[row])) // problem.victim.draws
            spare = left - len(self._counts(problem)) - 1
            pixels, image = shuffled[: max(spare // 2, 0)], active.images[at : at + 1]
            effects = torch.stack([_probe(problem, row, image, pixels, move) for move in (-1, 1)])
            gains, upwards = (effects - active.margins[at]).nan_to_num(0, 0, 0).max(dim=0)
            slopes[at, pixels] = gains.clamp(min=0) * (2 * upwards - 1)
        return slopes.view_as(active.images)


def _probe(problem: Problem, row: Tensor, image: Tensor, pixels: Tensor, move: int) -> Tensor:
    """The margin with each of `pixels` moved alone; NaN where it may not move."""
    moved = image.view(-1)[pixels] + move
    reach = problem.reach
    free = (moved >= 0) & (moved <= 255)
    free &= (moved - problem.originals[row].view(-1)[pixels]).abs() <= reach
    margins = torch.full_like(moved, torch.nan)
    for some in free.nonzero()[:, 0].split(problem.victim.batch_size):
        if len(some):
            trials = image.reshape(1, -1).repeat(len(some), 1)
            trials.scatter_(1, pixels[some, None], moved[some, None])
            margins[some] = problem.margins(
                trials.view(-1, *image.shape[1:]), row.expand(len(some))
            )
    return margins
