"""Estimates from its pixels how hard an image was JPEG-compressed, whatever it is saved as now."""

from itertools import product

import numpy as np

from rdfs.imaging.images import Pixels
from rdfs.imaging.tiling import cut, evenly_spaced, grid

# The lowest frequencies of the standard's luminance table (ITU-T T.81, K.1), which is quality 50.
_STANDARD_STEPS = np.array([[16, 11, 10, 16], [12, 12, 14, 19], [14, 13, 16, 24], [14, 17, 22, 29]])
_DCT = np.cos(np.pi * np.arange(4)[:, None] * (np.arange(8) + 0.5) / 8) / 2
_DCT[0] /= np.sqrt(2)
_STEPS = np.arange(2, 256, dtype=np.float32)
_MAX_BLOCKS, _MAX_COEFFICIENTS, _MIN_COEFFICIENTS = 4096, 200, 25


def jpeg_quality(image: Pixels) -> float:
    """The libjpeg quality that would quantise as coarsely. 100 if the grid shows no sign of it."""
    # Turning a photo upright moves the block grid to another corner.
    offsets = product(*({0, side % 8} for side in image.shape))
    scale = max(_step_scale(image[top:, left:]) for top, left in offsets)
    return 100 - 50 * scale if scale <= 1 else 50 / scale


def sampled_blocks(shape: tuple[int, ...]) -> np.ndarray:
    """The corners of the 8×8 blocks that the estimate reads."""
    corners = grid(shape, 8)
    return corners[evenly_spaced(len(corners), _MAX_BLOCKS)]


def _step_scale(image: Pixels) -> float:
    blocks = cut(image, sampled_blocks(image.shape), 8, 8)
    unclipped = blocks[(blocks.min(axis=(1, 2)) > 0) & (blocks.max(axis=(1, 2)) < 255)]
    coefficients = np.abs(_DCT @ unclipped @ _DCT.T).reshape(-1, 16).T
    steps = np.array([_step(values) for values in coefficients[1:]])
    known = steps > 0
    if (steps > 1).sum() < max(1, known.sum() / 4):
        return 0.0
    return float(steps[known].sum() / _STANDARD_STEPS.ravel()[1:][known].sum())


def _step(magnitudes: np.ndarray) -> float:
    """The largest step whose multiples the values sit on: 1 for none, 0 if too few can tell."""
    values = magnitudes[magnitudes > 1.5].astype(np.float32)
    if len(values) < _MIN_COEFFICIENTS:
        return 0
    values = values[evenly_spaced(len(values), _MAX_COEFFICIENTS), None]
    # Small values sit near zero times any large step, which is no evidence for it.
    fit = (np.cos(2 * np.pi * values / _STEPS) * (values > _STEPS / 2)).mean(axis=0)
    return float(_STEPS[fit.argmax()]) if fit.max() > 0.5 else 1
