"""Finds the connected areas of evidence in a map of votes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from rdfs.imaging.faces.boxes import Box
from rdfs.imaging.images import Pixels
from rdfs.models.photo.scanning import STEP

# The votes of a region must exceed their level by so much in all, in a photo of so many windows.
_MASS, _WINDOWS = 8.0, 1000
# A larger photo has more places for chance, whose odds fall off exponentially with the mass.
_MASS_FOR_EACH_E_FOLD = 4.0


@dataclass(frozen=True, eq=False)
class Region:
    """An area of a photo.

    Attributes:
        cells: marks its windows within `box`, one for each square of 32 pixels.
        vote: their mean.
    """

    box: Box
    cells: np.ndarray
    vote: float

    def mask(self, shape: tuple[int, ...]) -> Pixels:
        """An image of the photo's size: 255 inside the region, and 0 outside."""
        x, y, width, height = self.box
        mask = np.zeros(shape[:2], np.uint8)
        inside = 255 * self.cells.astype(np.uint8)
        mask[y : y + height, x : x + width] = cv2.resize(
            inside, (width, height), interpolation=cv2.INTER_NEAREST_EXACT
        )
        return mask


def find_regions(votes: np.ndarray, level: float, shape: Sequence[int]) -> list[Region]:
    """The areas whose votes pass the level by enough, in a photo of that shape; strongest first.

    A window on an edit's border is less sure, so each area reaches out to a third of the level.
    """
    votes = np.nan_to_num(votes, nan=0)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats((votes > level / 3).astype(np.uint8))
    cores = cv2.connectedComponents((votes > level).astype(np.uint8), connectivity=4)[1]
    # No window counts for more than 2, so that a small odd spot is no region.
    masses = np.bincount(cores.ravel(), (votes - level).clip(0, 2).ravel())
    needed = _MASS + _MASS_FOR_EACH_E_FOLD * math.log(max(1, votes.size / _WINDOWS))
    regions = []
    for label in np.unique(labels[masses[cores] > needed]):
        left, top, columns, rows = map(int, boxes[label, :4])
        area = np.s_[top : top + rows, left : left + columns]
        x, width = _extent(left, columns, votes.shape[1], shape[1])
        y, height = _extent(top, rows, votes.shape[0], shape[0])
        cells = labels[area] == label
        regions.append(Region(Box(x, y, width, height), cells, float(votes[area][cells].mean())))
    return sorted(regions, key=lambda region: -region.vote * region.cells.sum())


def _extent(first: int, count: int, windows: int, pixels: int) -> tuple[int, int]:
    """Where a run of windows starts, and its length. Each stands for the square at its centre."""
    start = 0 if first == 0 else STEP * first + STEP // 2
    end = pixels if first + count == windows else STEP * (first + count) + STEP // 2
    return start, end - start
