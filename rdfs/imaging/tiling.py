"""Cuts images into squares."""

import numpy as np
from numpy.typing import NDArray

from rdfs.imaging.images import Pixels


def grid(shape: tuple[int, ...], size: int) -> NDArray[np.int64]:
    """The (top, left) corners of the complete, non-overlapping squares in an image, row by row."""
    corners = np.mgrid[0 : shape[0] // size, 0 : shape[1] // size] * size
    return corners.reshape(2, -1).T


def cut(image: Pixels, corners: NDArray[np.int64], height: int, width: int) -> Pixels:
    """Copies of the rectangles at `corners`, as N×height×width, and ×3 in colour."""
    shape = (height, width, *image.shape[2:])
    if not len(corners):
        return np.empty((0, *shape), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(image, shape)
    return windows[corners[:, 0], corners[:, 1]].reshape(-1, *shape)


def evenly_spaced(count: int, limit: int) -> NDArray[np.int64]:
    """At most `limit` indices below `count`, evenly spaced."""
    chosen = min(count, limit)
    return (2 * np.arange(chosen) + 1) * count // max(2 * chosen, 1)


def pasted(image: Pixels, corners: NDArray[np.int64], patches: Pixels) -> Pixels:
    """A copy of the image, with the patches at `corners`."""
    result = image.copy()
    for (top, left), patch in zip(corners, patches, strict=True):
        result[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
    return result
