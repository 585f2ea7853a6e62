"""What a search works on: the samples, the goal, and the best 8-bit image so far of each."""

import torch
from torch import Tensor

from rdfs.attacks.budget import Budget
from rdfs.attacks.result import squared_error
from rdfs.attacks.victim import Victim


class Problem:
    """Images are floats in grey levels, N×C×H×W. `rows` says which samples a call is about.

    The goal is the least distortion whose margin exceeds `needed`; or, with a `budget`, the
    greatest margin within it. A search proposes images, and this keeps the best for the goal.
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
        self.rows = torch.arange(len(originals), device=originals.device)
        self.best, self.best_margin = originals.clone(), torch.full_like(needed, -torch.inf)
        self.best_error = torch.full_like(needed, torch.inf)
        self.queries = torch.zeros_like(labels)
        if budget:
            self.record(originals, self.rows, victim.margins(originals, labels, targets))

    @property
    def solved(self) -> Tensor:
        """Which samples have an image that meets the goal. Under a budget, all do."""
        return self.best_error.isfinite()

    def margins(self, images: Tensor, rows: Tensor) -> Tensor:
        self.queries.index_add_(0, rows, torch.full_like(rows, self.victim.draws))
        return self.victim.margins(images, *self._classes(rows))

    def gradient(self, images: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The margins, and their gradients per grey level."""
        self.queries[rows] += self.victim.draws
        return self.victim.gradient(images, *self._classes(rows))

    def attempt(self, images: Tensor, rows: Tensor) -> Tensor:
        """Round any images to files that the goal allows, and `record` those."""
        if not len(rows):
            return rows.bool()
        files = self.as_files(images, rows)
        far_enough = self.record(files, rows, self.margins(files, rows))
        if self.budget:
            return ~self.budget.allows(images.clamp(0, 255).round() - self.originals[rows])
        return far_enough

    def as_files(self, images: Tensor, rows: Tensor) -> Tensor:
        """The nearest whole-valued images that the goal allows."""
        images = images.clamp(0, 255)
        if self.budget:
            return self.originals[rows] + self.budget.fit(images - self.originals[rows])
        return images.round()

    def record(self, files: Tensor, rows: Tensor, margins: Tensor) -> Tensor:
        """Keep those of these whole-valued images that are the best so far.

        Returns which went far enough: they reach the margin or, under a budget, break it.
        """
        errors = squared_error(files, self.originals[rows])
        if self.budget:
            far_enough = ~self.budget.allows(files - self.originals[rows])
            better = ~far_enough & (margins > self.best_margin[rows])
        else:
            far_enough = (margins > self.needed[rows]) & margins.isfinite()
            better = far_enough & (errors < self.best_error[rows])
        (kept,) = better.nonzero(as_tuple=True)
        winners = rows[kept]
        self.best[winners], self.best_error[winners] = files[kept], errors[kept]
        self.best_margin[winners] = margins[kept]
        return far_enough

    def _classes(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.labels[rows], None if self.targets is None else self.targets[rows]


def per_image(values: Tensor) -> Tensor:
    """N values, shaped to scale N images."""
    return values[:, None, None, None]


def has_direction(gradients: Tensor) -> Tensor:
    return gradients.flatten(1).any(dim=1)
