"""BSnet (Bayar and Stamm, 2016): a constrained layer, two convolutions and a dense head."""

from dataclasses import dataclass
from typing import Self

from torch import nn

from rdfs.models.networks.architecture import Architecture
from rdfs.models.networks.layers import ConstrainedConv


@dataclass(frozen=True)
class BSnet(Architecture):
    """Bayar and Stamm's constrained network. The compact preset narrows only the head."""

    @classmethod
    def published(cls) -> Self:
        return cls(hidden=(4096, 4096), dropout=0.5)

    def extractor(self, colours: int) -> nn.Module:
        # ReLU commutes with max-pooling, and after it has a quarter of the work.
        return nn.Sequential(
            ConstrainedConv(12, 5, colours),
            nn.Conv2d(12, 64, 7, stride=2, padding=3),
            nn.MaxPool2d(3, stride=2),
            nn.ReLU(),
            nn.BatchNorm2d(64),
            nn.Conv2d(64, 48, 5, padding=2),
            nn.MaxPool2d(3, stride=2),
            nn.ReLU(),
            nn.BatchNorm2d(48),
            nn.Flatten(),
        )

    def feature_count(self, patch_size: int) -> int:
        side = (patch_size - 3) // 2  # After the constrained and the strided convolution.
        return 48 * (((side - 1) // 2 - 1) // 2) ** 2
