"""BC+net (Barni and colleagues, 2018): nine unconstrained convolutions that widen by steps."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field
from torch import nn

from rdfs.core.settings import HiddenWidths
from rdfs.models.networks.architecture import Architecture
from rdfs.models.networks.layers import PixelConv

_POOLED_AFTER = (5, 8)
_FEATURE_CHANNELS = 128


@dataclass(frozen=True)
class BCnet(Architecture):
    """Barni's BC+net. The compact preset has a quarter of the width, and the same N."""

    hidden: HiddenWidths = (250,)
    width: Annotated[int, Field(ge=1, le=64)] = 8

    @classmethod
    def published(cls) -> Self:
        return cls(dropout=0.5, width=32)

    def extractor(self, colours: int) -> nn.Module:
        layers: list[nn.Module] = [PixelConv(self.width, 3, colours=colours), nn.ReLU(inplace=True)]
        for depth in range(2, 9):
            channels = depth * self.width
            convolution = nn.Conv2d(channels - self.width, channels, 3)
            # Torch's default would shrink the signal at each of these unnormalised layers.
            nn.init.kaiming_uniform_(convolution.weight, nonlinearity="relu")
            if depth in _POOLED_AFTER:
                layers += [convolution, nn.MaxPool2d(2), nn.ReLU(), nn.BatchNorm2d(channels)]
            else:
                layers += [convolution, nn.ReLU(inplace=True)]
        return nn.Sequential(
            *layers,
            nn.Conv2d(8 * self.width, _FEATURE_CHANNELS, 1),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(_FEATURE_CHANNELS),
            nn.Flatten(),
        )

    def feature_count(self, patch_size: int) -> int:
        return _FEATURE_CHANNELS * (((patch_size - 10) // 2 - 6) // 4) ** 2
