"""What a family of hand-made features must define, and its place in a detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy  # It loads its parts on first use, which keeps them out of every start-up.
import torch
from torch import Tensor, nn

from rdfs.core.compute.parallel import parallel_map
from rdfs.core.errors import require
from rdfs.core.settings import Settings
from rdfs.imaging.images import Pixels

STATISTICS = ("contrast", "homogeneity", "energy", "entropy", "mean")

# Less than this is not worth a thread's while.
_PIXELS_A_TASK = 2**20


@dataclass(frozen=True, kw_only=True)
class Family(Settings, ABC):
    """Settings, and a function from grey images of any size to `count` features each."""

    count: ClassVar[int]
    smallest_side: ClassVar[int]

    @abstractmethod
    def of_stack(self, stack: Pixels) -> np.ndarray:
        """N×count for a contiguous N×H×W stack."""

    def __call__(self, images: Pixels | Sequence[Pixels]) -> np.ndarray:
        """The features of uint8 N×H×W, of a list of H×W images of any sizes, or of one H×W."""
        if isinstance(images, list | tuple):
            stacks = [self._checked(np.asarray(image)[None]) for image in images]
        elif (array := np.asarray(images)).ndim == 2:
            return self(array[None])[0]
        else:
            size = max(1, _PIXELS_A_TASK // self._checked(array).shape[1] // array.shape[2])
            stacks = [self._checked(array[at : at + size]) for at in range(0, len(array), size)]
        if len(stacks) == 1:
            return self.of_stack(stacks[0])
        return np.concatenate([np.empty((0, self.count)), *parallel_map(self.of_stack, stacks)])

    def layer(self) -> nn.Module:
        return FeatureLayer(self)

    def _checked(self, stack: np.ndarray) -> Pixels:
        require(
            stack.dtype == np.uint8 and stack.ndim == 3,
            f"images must be grey uint8 H×W, not {stack.dtype} of shape {stack.shape[1:]}",
        )
        require(
            min(stack.shape[1:]) >= self.smallest_side,
            f"an image of {stack.shape[2]}×{stack.shape[1]} is too small for these features, "
            f"which need {self.smallest_side} pixels a side",
        )
        return np.ascontiguousarray(stack)


class FeatureLayer(nn.Module):
    """Float N×1×H×W in [0, 1], rounded to 8 bits, to N×count. It works on the CPU."""

    def __init__(self, family: Any) -> None:
        super().__init__()
        self.family = family

    def extra_repr(self) -> str:
        return repr(self.family)

    def forward(self, images: Tensor) -> Tensor:
        return torch.from_numpy(self.family(grey_levels(images))).to(images.dtype).to(images.device)


def grey_levels(images: Tensor) -> Pixels:
    """Float N×1×H×W in [0, 1] as uint8 N×H×W."""
    return (images.detach()[:, 0] * 255).round_().clamp_(0, 255).byte().contiguous().cpu().numpy()


def histograms(values: np.ndarray, bins: int) -> np.ndarray:
    """N×bins counts of N×… whole numbers from 0 to bins − 1."""
    rows = values.reshape(len(values), -1)
    shifted = rows if len(rows) == 1 else rows + bins * np.arange(len(rows))[:, None]
    return np.bincount(shifted.ravel(), minlength=len(rows) * bins).reshape(-1, bins)


def glcm_statistics(first: np.ndarray, second: np.ndarray, levels: int) -> np.ndarray:
    """N×`STATISTICS`, as scikit-image defines them, of the pairs of levels in two N×… arrays."""
    shares = histograms(first.astype(np.intp) * levels + second, levels**2) / first[0].size
    row, column = np.divmod(np.arange(levels**2), levels)
    gaps = (row - column) ** 2
    contrast, homogeneity, mean = np.stack([gaps, 1 / (1 + gaps), row]) @ shares.T
    energy = np.sqrt(np.einsum("ij,ij->i", shares, shares))
    entropy = scipy.special.entr(shares).sum(axis=1)
    return np.stack([contrast, homogeneity, energy, entropy, mean], axis=1)
