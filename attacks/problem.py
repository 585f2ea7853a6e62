"""What a search works on: the samples, the goal, and the best 8-bit image so far of each."""

from functools import cached_property
from types import SimpleNamespace

import torch
from torch import Tensor

from rdfs.attacks.budget import Budget, peak_of
from rdfs.attacks.victim import Victim
from rdfs.metrics.distortion import squared_error


class Problem:
    """What a search works on: the samples, their goal, and the best image so far of each.

    Images are floats in grey levels, N×C×H×W. `rows` says which samples a call is about.

    The goal is the least distortion whose margin exceeds `needed`; or, with a `budget`, the
    greatest margin within it. A search proposes images, and this keeps the best for the goal.
    No call waits for the device.

    Attributes:
        best: each sample's best image so far.
        cost: its squared error; or under a budget, less its margin. Infinite if there is none.
    """

    def __init__(
        self,
        victim: Victim,
        originals: Tensor,
        labels: Tensor,
        targets: Tensor | None,
        needed: Tensor,
        budget: Budget | None,
    ) -> None:
        self.victim, self.labels, self.targets = victim, labels, targets
        self.originals, self.needed, self.budget = originals, needed, budget
        self.sides = victim.sides(labels, targets)
        # One more row takes the images that are no better, so that nobody has to count them.
        self._slots = torch.arange(len(originals) + 1, device=originals.device)
        self._best = torch.cat([originals, originals[:1]])
        self._cost = needed.new_full(self._slots.shape, torch.inf)
        self.rows, self.best, self.cost = self._slots[:-1], self._best[:-1], self._cost[:-1]
        self.queries, self._draws = torch.zeros_like(labels), labels.new_full((), victim.draws)
        if budget:
            self.record(originals, self.rows, victim.margins(originals, self.sides))

    @property
    def solved(self) -> Tensor:
        """Which samples have an image that meets the goal. Under a budget, all do."""
        return self.cost < torch.inf

    @property
    def reach(self) -> int:
        """The most that one value may change."""
        return self.budget.largest_change if self.budget else 255

    def __getitem__(self, rows: Tensor) -> "Samples":
        return Samples(self, rows)

    def margins(self, images: Tensor, rows: Tensor) -> Tensor:
        return self[rows].margins(images)

    def gradient(self, images: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The margins, and their gradients per grey level."""
        return self[rows].gradient(images)

    def attempt(self, images: Tensor, rows: Tensor) -> Tensor:
        """Round any images to files that the goal allows, and `record` those."""
        if not len(rows):
            return rows.bool()
        samples = self[rows]
        rounded = samples.as_files(images)
        far_enough = samples.record(rounded, samples.margins(rounded))
        if self.budget:
            return ~self.budget.allows(images.clamp(0, 255).round() - samples.originals)
        return far_enough

    def as_files(self, images: Tensor, rows: Tensor) -> Tensor:
        """The nearest whole-valued images that the goal allows."""
        return self[rows].as_files(images)

    def record(self, rounded: Tensor, rows: Tensor, margins: Tensor) -> Tensor:
        """Keep those of these whole-valued images that are the best so far.

        Returns which went far enough: they reach the margin or, under a budget, break it.
        """
        return self[rows].record(rounded, margins)


class Samples:
    """Some rows of a problem, as `problem[rows]` gives them, with the problem's own methods.

    A search that keeps them from step to step gathers their images and goals only once.
    """

    def __init__(self, problem: Problem, rows: Tensor) -> None:
        self.problem, self.rows = problem, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor) -> "Samples":
        return Samples(self.problem, self.rows[index])

    @cached_property
    def originals(self) -> Tensor:
        return self._of(self.problem.originals)

    @cached_property
    def needed(self) -> Tensor:
        return self._of(self.problem.needed)

    @cached_property
    def sides(self) -> Tensor:
        return self._of(self.problem.sides)

    @property
    def cost(self) -> Tensor:
        return self.problem.cost[self.rows]

    def margins(self, images: Tensor) -> Tensor:
        self._count_queries()
        return self.problem.victim.margins(images, self.sides)

    def gradient(self, images: Tensor) -> tuple[Tensor, Tensor]:
        self._count_queries()
        return self.problem.victim.gradient(images, self.sides)

    def as_files(self, images: Tensor) -> Tensor:
        images = images.clamp(0, 255)
        if budget := self.problem.budget:
            return self.originals + budget.fit(images - self.originals)
        return images.round_()

    def record(self, rounded: Tensor, margins: Tensor, errors: Tensor | None = None) -> Tensor:
        """`errors` are their squared errors, if the search has them anyway."""
        problem = self.problem
        if problem.budget:
            is_valid, cost = problem.budget.allows(rounded - self.originals), -margins
        else:
            is_valid = margins > self.needed
            cost = squared_error(rounded, self.originals) if errors is None else errors
        slots = self.rows.where(is_valid & (cost < self.cost), problem._slots[-1])
        problem._best.index_copy_(0, slots, rounded)
        problem._cost.index_copy_(0, slots, cost)
        return ~is_valid if problem.budget else is_valid

    def _of(self, tensor: Tensor) -> Tensor:
        return tensor if self.rows is self.problem.rows else tensor[self.rows]

    def _count_queries(self) -> None:
        self.problem.queries.index_add_(0, self.rows, self.problem._draws.expand(len(self)))


def per_image(values: Tensor) -> Tensor:
    """N values, shaped to scale N images."""
    return values[:, None, None, None]


def dot(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of each pair of images."""
    return (first * second).sum(dim=(1, 2, 3))


def has_direction(gradients: Tensor) -> Tensor:
    return gradients.any(dim=(1, 2, 3))


class Active(SimpleNamespace):
    """Named tensors with one row for each sample. A finished sample leaves all of them at once."""

    def keep(self, stay: Tensor) -> bool:
        """Drop the other samples, and say whether any are left. This waits for the device, once."""
        kept = stay.nonzero()[:, 0]
        if 0 < len(kept) < len(stay):
            vars(self).update({name: rows[kept] for name, rows in vars(self).items()})
        return len(kept) > 0


def unit(images: Tensor) -> Tensor:
    """Each image at a length of 1, or zero."""
    # By the peak first, as the squares of a faint gradient underflow.
    images = images / per_image(peak_of(images).clamp_(min=1e-37))
    return images.div_(length_of(images).clamp_(min=1))


def length_of(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
