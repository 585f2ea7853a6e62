"""The integer black-box attack (Tondi, 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem
from rdfs.settings import Count, Share

_SHARES = 12
_SMALLEST_SHARE = 0.002


@dataclass(frozen=True, kw_only=True)
class BlackBox(Attack):
    """Needs only scores: tries each pixel at ±1, moves the best share of them, and repeats.

    Attributes:
        queries: the most images that the search may show the model, for each sample.
        largest_share: of the pixels that one round moves. The smallest that will do is taken.
    """

    queries: Count = 100_000
    largest_share: Share = 0.2

    needs_gradient: ClassVar[bool] = False

    def search(self, problem: Problem) -> None:
        for row in problem.rows.split(1):
            self._attack_one(problem, row)

    def _attack_one(self, problem: Problem, row: Tensor) -> None:
        image = problem.originals[row]
        margin = problem.margins(image, row)
        generator = torch.Generator().manual_seed(self.seed)
        shares = _SMALLEST_SHARE * (self.largest_share / _SMALLEST_SHARE) ** torch.linspace(
            0, 1, _SHARES
        )
        counts = (shares * image.numel()).ceil().long().unique().tolist()
        while (spare := (self.queries - int(problem.queries[row]) - len(counts)) // 2) > 0:
            pixels = torch.randperm(image.numel(), generator=generator)[:spare].to(image.device)
            effects = [_probe(problem, row, image, pixels, move) - margin for move in (-1, 1)]
            gains, upwards = torch.stack(effects).nan_to_num(0, 0, 0).max(dim=0)
            order = gains.argsort(descending=True, stable=True)[: int((gains > 0).sum())]
            start, start_margin = image, margin
            for count in counts:
                trial = start.clone()
                trial.view(-1)[pixels[order[:count]]] += 2.0 * upwards[order[:count]] - 1
                trial_margin = problem.margins(trial, row)
                if problem.record(trial, row, trial_margin) and not problem.budget:
                    return
                allowed = not problem.budget or problem.budget.allows(
                    trial - problem.originals[row]
                )
                if allowed and trial_margin > margin:
                    image, margin = trial, trial_margin
            if not margin > start_margin:
                return


def _probe(problem: Problem, row: Tensor, image: Tensor, pixels: Tensor, move: int) -> Tensor:
    """The margin with each of `pixels` moved alone; NaN where it may not move."""
    moved = image.view(-1)[pixels] + move
    reach = problem.budget.largest_change if problem.budget else 255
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
