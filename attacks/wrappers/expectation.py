"""Expectation over transformations (Athalye and colleagues, 2018)."""

import torch
from torch import Tensor, nn

from rdfs.attacks.victim import ManyViews, views_of, with_gradient_of
from rdfs.attacks.wrappers.transformations import Transformation, drawn


class Transformed(ManyViews):
    """The model's verdicts on an image as it is, and after each transformation.

    The verdicts use fixed draws, so they repeat. The gradients use new draws every time, so a
    search cannot fit the fixed ones.
    """

    def __init__(self, model: nn.Module, transformations: str, draws: int) -> None:
        super().__init__()
        self.model, self.transformations = model, drawn(transformations, draws)

    def views(self, images: Tensor) -> Tensor:
        after = [self._after(each, images, seed) for seed, each in enumerate(self.transformations)]
        return torch.cat([views_of(self.model, images), *after], dim=1)

    def _after(self, transformation: Transformation, images: Tensor, seed: int) -> Tensor:
        def logits(images: Tensor, seed: int) -> Tensor:
            return views_of(self.model, transformation(images * 255, seed) / 255)

        if not (images.requires_grad and transformation.is_random):
            return logits(images, seed)
        with torch.no_grad():
            fixed = logits(images.detach(), seed)
        return with_gradient_of(logits(images, int(torch.randint(2**31, ()))), fixed)
