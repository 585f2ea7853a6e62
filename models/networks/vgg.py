"""VGG-16 (Simonyan and Zisserman, 2015), built by torchvision, with our own first layer."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field
from torch import nn

from rdfs.models.networks.architecture import Architecture
from rdfs.models.networks.layers import PixelConv


@dataclass(frozen=True)
class VGG(Architecture):
    """VGG-16. The compact preset has a quarter of the width, and batch normalisation."""

    width: Annotated[int, Field(ge=1, le=128)] = 16
    batch_norm: bool = True

    @classmethod
    def published(cls) -> Self:
        return cls(hidden=(4096, 4096), dropout=0.5, width=64, batch_norm=False)

    def extractor(self, colours: int) -> nn.Module:
        from torchvision.models.vgg import cfgs, make_layers

        plan = [step if step == "M" else step * self.width // 64 for step in cfgs["D"]]
        layers = make_layers(plan, batch_norm=self.batch_norm)
        if not self.batch_norm:
            for layer in layers:
                if isinstance(layer, nn.Conv2d):
                    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        layers[0] = PixelConv(self.width, 3, padding=1, colours=colours)
        return layers.append(nn.Flatten())

    def feature_count(self, patch_size: int) -> int:
        return 8 * self.width * (patch_size // 32) ** 2
