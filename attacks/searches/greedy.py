"""Rounds of whole moves of the best pixels (Tondi, 2018), and the attack on SPAM that uses them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Active, Problem, has_direction, per_image
from rdfs.core.settings import Fraction, PositiveInt

_SHARES = 12
_SMALLEST_SHARE = 0.002
_PATIENCE = 4
_RESTARTS, _FIRST_NOISE = 6, 0.3


@dataclass(frozen=True, kw_only=True)
class Pixel(Attack):
    """The pixel attack on SPAM: moves the best share of the pixels by one level, and repeats.

    A SPAM detector gives each pixel's effect from the few counts that it touches. Any other model
    gives its gradient.

    Attributes:
        rounds: the most rounds.
        largest_share: of the pixels that one round moves. The smallest that will do is taken.
    """

    rounds: PositiveInt = 1000
    largest_share: Fraction = 0.2

    def search(self, problem: Problem) -> None:
        rows, counts = problem.rows, self._counts(problem)
        margins = problem.margins(problem.originals, rows)
        zeros = torch.zeros_like(rows)
        active = Active(
            rows=rows,
            images=problem.originals.clone(),
            margins=margins,
            highest=margins.clone(),
            stale=zeros,
            restarts=zeros.clone(),
        )
        for number in range(self.rounds):
            active.slopes = self._slopes(problem, active, number)
            if not active.keep(has_direction(active.slopes)):
                break
            done = _move_best(problem, active, counts)
            # Progress is a gain at whose pace the rounds that are left would reach the margin.
            shortfall = (problem.needed[active.rows] - active.highest).clamp(min=0)
            progress = (active.margins - active.highest) * (self.rounds - number) > shortfall
            active.highest = active.margins.where(progress, active.highest)
            active.stale = (active.stale + 1).masked_fill(progress, 0)
            stalled = ~done & (active.stale >= _PATIENCE)
            again = stalled & (active.restarts < _RESTARTS) & (problem.budget is None)
            if again.any():
                self._restart(problem, active, again)
            if not active.keep(again | ~(done | stalled)):
                break

    def _restart(self, problem: Problem, active: Active, again: Tensor) -> None:
        """Begin anew from ever noisier copies, as an RBF kernel's slope can lead to a plateau."""
        generator = torch.Generator().manual_seed(self.seed)
        noise = torch.randn(active.images.shape[1:], generator=generator).to(again.device)
        deviation, rows = _FIRST_NOISE * 1.3 ** active.restarts[again], active.rows[again]
        active.images[again] = problem.as_files(
            problem.originals[rows] + per_image(deviation) * noise, rows
        )
        active.margins[again] = problem.margins(active.images[again], rows)
        active.highest[again], active.stale[again] = active.margins[again], 0
        active.restarts += again

    def _slopes(self, problem: Problem, active: Active, number: int) -> Tensor:
        """What moving each pixel by one level gains, with the sign of the move."""
        return problem.gradient(active.images, active.rows)[1]

    def _counts(self, problem: Problem) -> list[int]:
        smallest = min(_SMALLEST_SHARE, self.largest_share)
        shares = smallest * (self.largest_share / smallest) ** torch.linspace(0, 1, _SHARES)
        values = problem.originals[0].numel()
        return (shares * values).ceil().clamp(max=values).long().unique().tolist()


def _move_best(problem: Problem, active: Active, counts: list[int]) -> Tensor:
    """Try each count of moves, and go to the best. Returns which samples are done.

    The best is taken even at a loss, which is how a search gets along a ridge.
    """
    start, moves = active.images.flatten(1).clone(), active.slopes.flatten(1).sign()
    further = (start - problem.originals[active.rows].flatten(1)) * moves
    reach = problem.reach
    free = (further < reach) & (start + moves >= 0) & (start + moves <= 255)
    # A move is ranked by its gain for the squared error that it changes. After a restart,
    # undoing a move is no cheaper than adding to it, or two moves could take turns.
    further = further.abs().where(active.restarts[:, None] > 0, further)
    worth = active.slopes.flatten(1).abs() * free / (2 * further + 1).abs()
    worth, order = worth.topk(counts[-1], dim=1)
    moves = moves.gather(1, order) * (worth > 0)

    done = torch.zeros_like(active.rows, dtype=torch.bool)
    best, trying = torch.full_like(active.margins, -torch.inf), (~done).nonzero()[:, 0]
    for count in counts:
        trials = start[trying].scatter_add_(1, order[trying, :count], moves[trying, :count])
        trials, rows = trials.view(-1, *active.images.shape[1:]), active.rows[trying]
        margins = problem.margins(trials, rows)
        far_enough = problem.record(trials, rows, margins)
        better = ~far_enough & (margins > best[trying])
        active.images[trying[better]] = trials[better]
        active.margins[trying[better]] = best[trying[better]] = margins[better]
        done[trying] = far_enough & (problem.budget is None)
        trying = trying[~far_enough]
        if not len(trying):
            break
    return done
