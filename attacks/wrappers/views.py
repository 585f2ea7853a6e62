"""Wrappers that give several verdicts on an image, all of which an attack must overturn."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rdfs.attacks.victim import ManyViews, views_of
from rdfs.attacks.wrappers.transformations import Transformation, drawn
from rdfs.core.compute.inputs import with_gradient_of
from rdfs.core.compute.logits import adapted
from rdfs.core.errors import require


class Transformed(ManyViews):
    """The model's verdicts on an image as it is, and after each transformation.

    The verdicts use fixed draws, so they repeat. The gradients use new draws every time, so a
    search cannot fit the fixed ones.
    """

    def __init__(self, model: nn.Module, transformations: str, draws: int) -> None:
        super().__init__()
        self.model, self.transformations = model, drawn(transformations, draws)

    def views(self, images: Tensor) -> Tensor:
        after = [
            self._after(transformation, images, seed)
            for seed, transformation in enumerate(self.transformations)
        ]
        return torch.cat([views_of(self.model, images), *after], dim=1)

    def _after(self, transformation: Transformation, images: Tensor, seed: int) -> Tensor:
        def logits(images: Tensor, seed: int) -> Tensor:
            return views_of(self.model, transformation(images * 255, seed) / 255)

        if not (images.requires_grad and transformation.is_random):
            return logits(images, seed)
        with torch.no_grad():
            fixed = logits(images.detach(), seed)
        return with_gradient_of(logits(images, int(torch.randint(2**31, ()))), fixed)


class Ensemble(ManyViews):
    """Several models as one. An attack succeeds when it fools them all.

    Called as a model, it gives the mean of their logits.

    Args:
        members: any classifiers with the same classes.
    """

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        # Not submodules, so that `members` are the caller's own.
        self._adapted = [adapted(member) for member in self.members]
        require(len(self.members), "an ensemble needs at least one model")

    def views(self, images: Tensor) -> Tensor:
        return torch.cat([views_of(member, images) for member in self._adapted], dim=1)
