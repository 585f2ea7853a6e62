"""Texture and edge features of two faces in an illuminant map (Baby and Jose)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.core.errors import require
from rdfs.imaging.faces.illuminant import FACE_SIDE
from rdfs.imaging.images import Pixels
from rdfs.imaging.tiling import evenly_spaced
from rdfs.models.classical.family import (
    STATISTICS,
    Family,
    FeatureLayer,
    glcm_statistics,
    grey_levels,
)

WORDS = 100
_WINDOW, _DESCRIPTOR = 32, 36
_LEVELS, _MAX_POINTS, _MAX_DESCRIPTORS = 64, 24, 20_000


@dataclass(frozen=True, kw_only=True)
class FacePairs(Family):
    """Each face has five GLCM statistics a channel, and a histogram of HOG words at its edges.

    Attributes:
        ordered: put one face's features after the other's, as the paper does. Otherwise a pair has
            their absolute differences and then their means, so the faces' order does not matter.
    """

    ordered: bool = False

    count = 2 * (3 * len(STATISTICS) + WORDS)
    smallest_side = 1

    def of_stack(self, stack: Pixels, dictionary: np.ndarray | None = None) -> np.ndarray:
        assert dictionary is not None
        pairs = np.array([[_of_face(face, dictionary) for face in _faces(pair)] for pair in stack])
        if not self.ordered:
            pairs = np.stack([np.abs(pairs[:, 0] - pairs[:, 1]), pairs.mean(axis=1)], axis=1)
        return pairs.reshape(len(stack), -1)

    def layer(self) -> nn.Module:
        return FacePairLayer(self)


class FacePairLayer(FeatureLayer):
    """The one family with something to learn: its dictionary of edge descriptors."""

    dictionary: Tensor

    def __init__(self, family: FacePairs) -> None:
        super().__init__(family)
        self.register_buffer("dictionary", torch.zeros(WORDS, _DESCRIPTOR))

    def learn(self, pairs: Iterable[Pixels], seed: int) -> None:
        from sklearn.cluster import KMeans

        found = [_edge_descriptors(face) for pair in pairs for face in _faces(pair)]
        distinct = np.unique(np.concatenate([np.zeros((1, _DESCRIPTOR)), *found]), axis=0)
        distinct = distinct[evenly_spaced(len(distinct), _MAX_DESCRIPTORS)]
        means = KMeans(min(WORDS, len(distinct)), random_state=seed % 2**32).fit(distinct)
        self.dictionary.copy_(
            torch.from_numpy(np.resize(means.cluster_centers_, (WORDS, _DESCRIPTOR)))
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.family.of_stack(grey_levels(images), self.dictionary.cpu().numpy())
        return torch.from_numpy(features).to(images.dtype).to(images.device)


def _faces(pair: Pixels) -> list[Pixels]:
    require(
        pair.shape == (3 * FACE_SIDE, 2 * FACE_SIDE),
        "this detector judges pairs of faces, and not patches; use detect, or a FacePairDataset",
    )
    return np.split(pair.reshape(3, FACE_SIDE, 2 * FACE_SIDE), 2, axis=2)


def _of_face(face: Pixels, dictionary: np.ndarray) -> np.ndarray:
    levels = face // (256 // _LEVELS)
    across = glcm_statistics(levels[..., :-1], levels[..., 1:], _LEVELS)
    down = glcm_statistics(levels[:, :-1], levels[:, 1:], _LEVELS)
    words = np.square(_edge_descriptors(face)[:, None] - dictionary).sum(axis=2).argmin(axis=1)
    return np.append((across + down) / 2, np.bincount(words, minlength=WORDS) / max(len(words), 1))


def _edge_descriptors(face: Pixels) -> np.ndarray:
    """HOG of the windows around evenly spread Canny points."""
    from skimage.feature import canny, hog

    # The map's channels have a constant sum, so red against blue stands for its colour.
    warmth = face[0].astype(float) - face[2]
    points = np.argwhere(canny(warmth, low_threshold=2, high_threshold=5))
    padded = np.pad(warmth, _WINDOW // 2, "edge")
    windows = (
        padded[y : y + _WINDOW, x : x + _WINDOW]
        for y, x in points[evenly_spaced(len(points), _MAX_POINTS)]
    )
    descriptors = [hog(window, 9, (_WINDOW // 2,) * 2, (2, 2)) for window in windows]
    return np.reshape(descriptors, (-1, _DESCRIPTOR))
