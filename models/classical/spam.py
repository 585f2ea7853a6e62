"""Second-order SPAM features (Pevný, Bas and Fridrich, 2010), and each pixel's effect on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.imaging.images import Pixels
from rdfs.models.classical.family import Family, FeatureLayer, grey_levels

_BINS = 343
# Walking a line backwards reverses three differences and negates them.
_BACKWARDS = np.arange(_BINS).reshape(7, 7, 7)[::-1, ::-1, ::-1].T.ravel()


@dataclass(frozen=True, kw_only=True)
class Spam(Family):
    """Joint frequencies of three differences in a row, each clipped to ±3.

    Attributes:
        root: take the frequencies' square roots, which lets the rare patterns count.
    """

    root: bool = True

    count = 2 * _BINS
    smallest_side = 4

    def of_stack(self, stack: Pixels) -> np.ndarray:
        from rdfs.models.classical.spam_loops import count_triples

        forwards = count_triples(stack) * _shares(stack)
        both_ways = forwards + forwards[..., _BACKWARDS]
        frequencies = both_ways.reshape(-1, 2, 2, _BINS).sum(axis=2).reshape(-1, self.count)
        return np.sqrt(frequencies) if self.root else frequencies

    def slopes(self, stack: Pixels, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What the better of each pixel's moves by ±1 adds to `weights · features`.

        The sign is that of the move, and the value 0 where neither gains.
        """
        from rdfs.models.classical.spam_loops import best_moves

        shares = _shares(stack)
        if self.root:
            # The root's slope at an empty bin is infinite; this is its secant over one count.
            weights = weights / np.sqrt(4 * features**2 + shares[0])
        by_axis = weights.reshape(-1, 2, _BINS).repeat(2, axis=1)
        return best_moves(stack, ((by_axis + by_axis[..., _BACKWARDS]) * shares).astype(np.float32))

    def layer(self) -> nn.Module:
        return _SpamLayer(self)


def spam(images: Pixels | Sequence[Pixels], *, root: bool = False) -> np.ndarray:
    """Compute the 686 second-order SPAM features (Pevný, Bas and Fridrich, 2010).

    Args:
        images: uint8 N×H×W, or a list of H×W images of any sizes.
        root: take the square roots of the frequencies.

    Returns:
        N×686 frequencies. Differences d0, d1 and d2 have the index 49(d0+3) + 7(d1+3) + (d2+3). The
        first 343 are the mean of the four straight directions, and the rest of the diagonal ones.

    Example:
        >>> spam(np.zeros((2, 8, 8), np.uint8)).shape
        (2, 686)
    """
    return Spam(root=root)(images)


def _shares(stack: Pixels) -> np.ndarray:
    """What one triple adds to its feature, across, down, and along the two diagonals."""
    _, height, width = stack.shape
    diagonal = (height - 3) * (width - 3)
    return (
        1
        / (4 * np.array([height * (width - 3), (height - 3) * width, diagonal, diagonal]))[:, None]
    )


class _SpamLayer(FeatureLayer):
    def forward(self, images: Tensor) -> Tensor:
        return _WithSlopes.apply(images, self)


class _WithSlopes(torch.autograd.Function):
    """Counts have no gradient. In its place stands the gain of each pixel's better whole move."""

    @staticmethod
    def forward(context: Any, images: Tensor, layer: FeatureLayer) -> Tensor:
        features = FeatureLayer.forward(layer, images)
        context.family = layer.family
        context.save_for_backward(images, features)
        return features

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: Tensor) -> tuple[Tensor, None]:
        images, features = context.saved_tensors
        arrays = (tensor.cpu().double().numpy() for tensor in (features, 255 * weights))
        slopes = context.family.slopes(grey_levels(images), *arrays)
        return torch.from_numpy(slopes)[:, None].to(images), None
