"""HardNet: a small network that is cheap to attack, and so cheap to train against an attacker."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field
from torch import Tensor, nn

from rdfs.core.settings import HiddenWidths, Width
from rdfs.models.networks.architecture import Architecture
from rdfs.models.networks.layers import PixelConv, channel_means

_FLOOR = 0.8
_CONTRAST = 3


class LogMean(nn.Module):
    """The logarithm of each channel's mean, with the differences between channels stretched.

    The layers before have no biases, so a patch's contrast only adds one number to all of these.
    A mean, unlike a maximum, gives an attacker nothing for spending his budget in one place.
    """

    def forward(self, maps: Tensor) -> Tensor:
        logs = (channel_means(maps).float() + _FLOOR).log() - 2
        return logs + (_CONTRAST - 1) * (logs - logs.mean(dim=1, keepdim=True))


@dataclass(frozen=True)
class HardNet(Architecture):
    """Our network for `--harden`: convolutions without biases, and logarithms of their means."""

    hidden: HiddenWidths = (128,)
    width: Annotated[int, Field(ge=1, le=128)] = 16
    features: Width = 192

    @classmethod
    def published(cls) -> Self:
        return cls()

    def extractor(self, colours: int) -> nn.Module:
        channels = 2 * self.width
        first = PixelConv(channels, 4, stride=2, bias=False, colours=colours)
        # Two filters start as the brightness, one for each sign.
        first.weight.data[0], first.weight.data[1] = 1 / 8 / colours, -1 / 8 / colours
        layers: list[nn.Module] = [first, nn.ReLU(inplace=True)]
        plan = ((3 * self.width, 3, 2), (4 * self.width, 3, 1), (self.features, 1, 1))
        for width, size, stride in plan:
            convolution = nn.Conv2d(channels, width, size, stride, bias=False)
            nn.init.kaiming_normal_(convolution.weight)
            layers += [convolution, nn.ReLU(inplace=True)]
            channels = width
        return nn.Sequential(*layers, LogMean())

    def feature_count(self, patch_size: int) -> int:
        return self.features
