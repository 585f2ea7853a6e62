"""Fractional differential texture with Machado's entropy (Ibrahim and colleagues, 2015)."""

from dataclasses import dataclass
from itertools import product
from typing import Annotated

import cv2
import numpy as np
import scipy
from pydantic import Field

from rdfs.core.errors import require
from rdfs.imaging.images import Pixels
from rdfs.models.classical.family import Family, glcm_statistics

_GRID, _TAPS, _STATISTICS = 21, 3, 4


@dataclass(frozen=True, kw_only=True)
class FractionalTexture(Family):
    """Contrast, homogeneity, energy and entropy of each of 21×21 blocks of the enhanced image.

    Attributes:
        alpha, mu: the fractional order, and the operator's second parameter.
        levels: the grey levels of the co-occurrence matrices.
    """

    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.2
    mu: Annotated[float, Field(gt=0, le=4)] = 1.0
    levels: Annotated[int, Field(ge=2, le=64)] = 8

    count = _GRID**2 * _STATISTICS
    smallest_side = 2 * _GRID

    def __post_init__(self) -> None:
        super().__post_init__()
        pole = 1 / (self.mu + 1)
        require(abs(self.alpha - pole) > 1e-6, f"the masks have a pole at alpha = {pole:g}")

    def taps(self) -> np.ndarray:
        power = 1 - (self.mu + 1) * self.alpha
        first = (self.mu + 1) ** self.alpha / (2 ** (self.mu + 1) - 1) ** 2
        steps = np.diff(np.arange(1, _TAPS + 1) ** power, prepend=0)
        return first / (scipy.special.gamma(1 - self.alpha) * power) * steps

    def enhanced(self, image: Pixels) -> Pixels:
        """The eight masks' summed response to the entropy-weighted image, in `levels` levels."""
        shares = np.bincount(image.ravel(), minlength=256).clip(min=1) / image.size
        logs = np.log(shares) + scipy.special.digamma(1) - scipy.special.digamma(1 - self.alpha)
        entropies = -(shares ** (1 - self.alpha)) / scipy.special.gamma(self.alpha + 1) * logs
        mask = np.zeros((2 * _TAPS - 1,) * 2)
        for (down, across), (reach, tap) in product(np.ndindex(3, 3), enumerate(self.taps())):
            if (down, across) != (1, 1):
                mask[_TAPS - 1 + (down - 1) * reach, _TAPS - 1 + (across - 1) * reach] += tap
        response = cv2.filter2D((entropies * np.arange(256))[image], -1, mask)
        scaled = (response - response.min()) * (self.levels / max(np.ptp(response), 1e-9))
        return scaled.clip(max=self.levels - 1).astype(np.uint8)

    def of_stack(self, stack: Pixels) -> np.ndarray:
        return np.stack([self._of_image(image) for image in stack])

    def _of_image(self, image: Pixels) -> np.ndarray:
        height, width = image.shape[0] // _GRID, image.shape[1] // _GRID
        used = self.enhanced(image)[: _GRID * height, : _GRID * width]
        blocks = used.reshape(_GRID, height, _GRID, width).swapaxes(1, 2).reshape(-1, height, width)
        return glcm_statistics(blocks[..., :-1], blocks[..., 1:], self.levels)[
            :, :_STATISTICS
        ].ravel()
