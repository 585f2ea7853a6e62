"""InspectNet: a network without padding, which scores every patch of a photo in one pass."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.settings import HiddenWidths, Width
from rdfs.models.networks.architecture import Architecture
from rdfs.models.networks.layers import channel_means, conv_bn_relu
from rdfs.models.networks.tracenet import Residuals

# The last maps have a cell every 8 pixels, and each cell sees a square of 24.
_STRIDE, _FIELD = 8, 24
_BANDS = 128


class LogSpectra(nn.Module):
    """The log magnitudes of two DCTs, every 8 pixels.

    One is JPEG's own, in which earlier compression shows as zeros. The other has a 16-pixel Hann
    window, so that an edge does not leak into the high frequencies that a blur has emptied.
    """

    def __init__(self) -> None:
        super().__init__()
        block = np.pad(_cosines(8, np.ones(8)), ((0, 0), (0, 8)))
        windowed = _cosines(16, np.hanning(18)[1:-1])
        filters = [np.einsum("ay,bx->abyx", rows, rows) for rows in (block, windowed)]
        taps = np.concatenate(filters).reshape(_BANDS, -1)
        self.register_buffer("taps", torch.from_numpy(taps).float(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            levels = images.mean(dim=1) * 255 - 128
            squares = levels.unfold(1, 16, _STRIDE).unfold(2, 16, _STRIDE).flatten(3)
            # Rounding to whole levels leaves coefficients of about 0.3.
            spectra = (functional.linear(squares, self.get_buffer("taps")).abs() + 0.25).log()
        return (spectra / 2).permute(0, 3, 1, 2)


def _cosines(side: int, window: np.ndarray) -> np.ndarray:
    """Eight evenly spaced rows of a DCT, windowed and of length 1. Only the first has a mean."""
    rows = np.cos(np.outer(np.arange(8), np.arange(side) + 0.5) * np.pi / 8) * window
    rows[1:] -= rows[1:].sum(axis=1, keepdims=True) * window / window.sum()
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class SlidingFeatures(nn.Module):
    """The features of a patch; or, by `of_windows`, those of all the patches of a photo."""

    def __init__(self, colours: int, width: int, features: int) -> None:
        super().__init__()
        residuals = Residuals(colours, learnt=24, size=4, stride=2)
        self.spatial = nn.Sequential(
            residuals,
            *conv_bn_relu(residuals.channels, 3 * width, 3, stride=2),
            *conv_bn_relu(3 * width, 6 * width, 3, stride=2),
        )
        self.spectral = LogSpectra()
        self.joint = nn.Sequential(
            *conv_bn_relu(6 * width + _BANDS, 8 * width, 1),
            *conv_bn_relu(8 * width, 8 * width, 2),
            *conv_bn_relu(8 * width, 16 * width, 1),
        )
        self.widen = nn.Sequential(nn.Linear(16 * width, features), nn.ReLU())

    def maps(self, images: Tensor) -> Tensor:
        spatial = self.spatial(images)
        return self.joint(torch.cat([spatial, self.spectral(images).to(spatial.dtype)], dim=1))

    def forward(self, images: Tensor) -> Tensor:
        return self.widen(channel_means(self.maps(images)))

    def of_windows(self, images: Tensor, size: int, step: int) -> Tensor:
        """N×rows×columns×features, for the patches of that size every `step` pixels."""
        cells = (size - _FIELD) // _STRIDE + 1
        means = functional.avg_pool2d(self.maps(images), cells, step // _STRIDE)
        return self.widen(means.permute(0, 2, 3, 1))


@dataclass(frozen=True)
class InspectNet(Architecture):
    """The network of `rdfs inspect`: residuals and local spectra. N is 512 at any patch size."""

    hidden: HiddenWidths = (128,)
    width: Annotated[int, Field(ge=1, le=128)] = 16
    features: Width = 512

    slides: ClassVar[bool] = True

    @classmethod
    def published(cls) -> Self:
        return cls()

    def extractor(self, colours: int) -> nn.Module:
        return SlidingFeatures(colours, self.width, self.features)

    def feature_count(self, patch_size: int) -> int:
        return self.features
