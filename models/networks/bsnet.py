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

    def extractor(self) -> nn.Module:
        # ReLU commutes with max-pooling, and after it has a quarter of the work.
        return nn.Sequential(
            ConstrainedConv(12, 5),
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
        return 48 * (patch_size // 8 - 2) ** 2
