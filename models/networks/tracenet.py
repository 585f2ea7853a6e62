"""TraceNet: compressed residuals, six small convolutions, and globally pooled features."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from rdfs.core.settings import HiddenWidths, Width
from rdfs.models.networks.architecture import Architecture
from rdfs.models.networks.layers import PixelConv, channel_means, conv_bn_relu

_RIGHT, _BELOW, _DIAGONAL, _ANTIDIAGONAL = (1, 2), (2, 1), (2, 2), (2, 0)
# Neighbour and gain. The strong gain tells 0 from 1 level; the weak ones measure contrast.
_DIFFERENCES = (
    *((_RIGHT, 2.1), (_BELOW, 2.1), (_DIAGONAL, 0.7), (_ANTIDIAGONAL, 0.7)),
    *((_RIGHT, 0.35), (_BELOW, 0.35), (_RIGHT, 0.056), (_BELOW, 0.056)),
)
# These lose their sign, as half of the learnt filters do: two gains of each main direction.
_UNSIGNED_DIFFERENCES = (0, 1, 4, 5)


class Residuals(PixelConv):
    """Learnt filters, and fixed differences of neighbours, squashed so edges do not dominate.

    The fixed ones give exact zeros on equal neighbours, which no learnt filter does.
    """

    differences: Tensor
    unsigned: Tensor

    def __init__(self, colours: int = 1, learnt: int = 8, size: int = 3, stride: int = 1) -> None:
        super().__init__(learnt, size, stride=stride, bias=False, colours=colours)
        self.weight.data[0] = 1 / (2 * size**2) / colours  # One filter starts as the brightness.
        differences = torch.zeros(len(_DIFFERENCES), colours, size, size)
        for number, (neighbour, gain) in enumerate(_DIFFERENCES):
            # In colour, they take the channels in turn. A mean of the three would lose the zeros.
            taps = differences[number, number % colours]
            taps[neighbour], taps[1, 1] = gain, -gain
        unsigned = [number >= learnt // 2 for number in range(learnt)]
        unsigned += [number in _UNSIGNED_DIFFERENCES for number in range(len(differences))]
        self.channels = len(unsigned)
        self.register_buffer("differences", differences)
        self.register_buffer("unsigned", torch.tensor(unsigned, dtype=torch.float32)[:, None, None])

    def filters(self) -> Tensor:
        return torch.cat([super().filters(), self.differences])

    def forward(self, images: Tensor) -> Tensor:
        residuals = super().forward(images)
        return _Squash.apply(residuals, torch.empty_like(residuals[:1]).copy_(self.unsigned))


class _Squash(torch.autograd.Function):
    """r / (1 + |r|), or its magnitude where `unsigned` is 1. By hand, it is twice as fast."""

    @staticmethod
    def forward(context: Any, residuals: Tensor, unsigned: Tensor) -> Tensor:
        divisor = residuals.abs()
        squashed = torch.lerp(residuals, divisor, unsigned).div_(divisor.add_(1))
        context.save_for_backward(residuals, divisor, unsigned)
        return squashed

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        residuals, divisor, unsigned = context.saved_tensors
        direction = residuals.sign().lerp_(torch.ones_like(unsigned), 1 - unsigned)
        return direction.mul_(gradient).div_(divisor).div_(divisor), None


class GlobalMean(nn.Module):
    """Global average pooling."""

    def forward(self, maps: Tensor) -> Tensor:
        return channel_means(maps)


@dataclass(frozen=True)
class TraceNet(Architecture):
    """Our own network: small, fully convolutional, on residuals. N is 512 at any patch size."""

    hidden: HiddenWidths = (128,)
    width: Annotated[int, Field(ge=1, le=128)] = 16
    features: Width = 512

    @classmethod
    def published(cls) -> Self:
        return cls()

    def extractor(self, colours: int) -> nn.Module:
        residuals = Residuals(colours)
        layers: list[nn.Module] = [residuals]
        channels = residuals.channels
        plan = [
            (n * self.width, 3, stride) for n, stride in ((2, 2), (2, 1), (3, 2), (3, 1), (6, 2))
        ]
        for width, size, stride in [*plan, (self.features, 1, 1)]:
            layers += conv_bn_relu(channels, width, size, stride, padding=size // 2)
            channels = width
        # No normalisation after pooling: through a batch's statistics a patch could see its twin.
        return nn.Sequential(*layers, GlobalMean())

    def feature_count(self, patch_size: int) -> int:
        return self.features
