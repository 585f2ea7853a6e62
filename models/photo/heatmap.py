"""Draws a map of evidence on its photo."""

import cv2
import numpy as np

from rdfs.imaging.images import Pixels

# No patch counts for more than this logit, so that a few odd ones cannot carry the verdict.
MAX_VOTE = 6.0
_MANIPULATED, _PRISTINE = (255, 32, 16), (32, 96, 255)


def overlay(image: Pixels, scores: np.ndarray, side: int) -> Pixels:
    """The grey photo as RGB, tinted by the score of each square cell of that `side`."""
    strength = np.nan_to_num(scores) / MAX_VOTE
    opacity = np.where(strength > 0, 0.65, -0.3) * strength
    tint = np.where(strength[..., None] > 0, _MANIPULATED, _PRISTINE) * opacity[..., None]

    def enlarged(cells: np.ndarray) -> np.ndarray:
        large = cv2.resize(cells.astype(np.uint8), None, fx=side, fy=side)
        return large[: image.shape[0], : image.shape[1]]

    dimmed = cv2.multiply(image, enlarged(255 * (1 - opacity)), scale=1 / 255)
    return np.asarray(cv2.add(cv2.cvtColor(dimmed, cv2.COLOR_GRAY2RGB), enlarged(tint)), np.uint8)
