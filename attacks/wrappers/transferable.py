"""Input diversity (Xie and colleagues) and translation invariance (Dong and colleagues), 2019.

Both change only the gradient. The logits stay the model's own, so verdicts are unaffected.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.attacks.victim import ManyViews, views_of
from rdfs.core.compute.inputs import with_gradient_of
from rdfs.core.compute.logits import adapted

_SMALLEST_SCALE = 0.9


class InputDiversity(ManyViews):
    """With some probability, the gradient is taken on a randomly shrunk and padded image."""

    def __init__(self, model: nn.Module, probability: float) -> None:
        super().__init__()
        self.model, self.probability = adapted(model), probability

    def views(self, images: Tensor) -> Tensor:
        chance, scale, down, across = torch.rand(4).tolist()
        if not images.requires_grad or chance >= self.probability:
            return views_of(self.model, images)
        height, width = images.shape[2:]
        rows, columns = (round(side * scale * (1 - _SMALLEST_SCALE)) for side in (height, width))
        shrunk = functional.interpolate(images, (height - rows, width - columns))
        top, left = round(down * rows), round(across * columns)
        padded = functional.pad(shrunk, (left, columns - left, top, rows - top), mode="replicate")
        with torch.no_grad():
            logits = views_of(self.model, images)
        return with_gradient_of(views_of(self.model, padded), logits)


class TranslationInvariance(ManyViews):
    """The gradient is blurred, which stands for its mean over shifts of up to `radius` pixels."""

    def __init__(self, model: nn.Module, radius: int) -> None:
        super().__init__()
        self.model, self.radius = adapted(model), radius

    def views(self, images: Tensor) -> Tensor:
        if not images.requires_grad:
            return views_of(self.model, images)
        offsets = torch.arange(-self.radius, self.radius + 1).to(images)
        line = torch.softmax(-1.5 * (offsets / self.radius) ** 2, dim=0)
        channels = images.shape[1]
        kernel = torch.outer(line, line).repeat(channels, 1, 1, 1)
        blurred = functional.conv2d(images, kernel, padding=self.radius, groups=channels)
        return views_of(self.model, with_gradient_of(blurred, images))
