"""Tells from its pixels whether JPEG was the last thing done to an image, at any quality.

A decoder multiplies whole numbers by whole steps. So the DCT coefficients of its blocks lie near
whole numbers, until any edit scatters them.
"""

from itertools import product

import numpy as np

from rdfs.imaging.images import Pixels
from rdfs.imaging.tiling import cut, evenly_spaced

_ROWS = np.cos(np.pi * np.arange(8)[:, None] * (np.arange(8) + 0.5) / 8) / 2
# Frequencies 0 and 4 have equal taps, so on whole levels their products are no evidence.
_ROWS[0] /= np.sqrt(2)
_DCT = np.delete(np.kron(_ROWS, _ROWS), (0, 4, 32, 36), axis=0).T.astype(np.float32)
_MAX_BLOCKS, _FEW_BLOCKS = 1021, 127  # Primes, so that a sample does not keep to a few columns.
# Rounding the pixels leaves a decoded coefficient a mean cosine of 0.19, and any other has 0.
_MIN_FIT, _MIN_DEVIATIONS, _LOST_FIT = 0.05, 4.5, 0.08


def jpeg_grid(grey: Pixels) -> tuple[int, int] | None:
    """The top left corner of the first whole JPEG block; or `None` if no grid shows."""
    for top, left in product(range(8), repeat=2):
        # A few blocks rule out most corners.
        fit, error = block_fit(grey[top:, left:], _FEW_BLOCKS)
        if fit + 3 * error < _MIN_FIT:
            continue
        fit, error = block_fit(grey[top:, left:])
        if fit > max(_MIN_FIT, _MIN_DEVIATIONS * error):
            return top, left
    return None


def has_lost_its_grid(area: Pixels) -> bool:
    """Whether a part of a JPEG, cut along its blocks, has surely been changed since."""
    fit, error = block_fit(area)
    return fit + 2 * error < _LOST_FIT


def block_fit(grey: Pixels, most: int = _MAX_BLOCKS) -> tuple[float, float]:
    """The mean cosine of 2π times the large coefficients, and its standard error."""
    rows, columns = grey.shape[0] // 8, grey.shape[1] // 8
    places = np.divmod(evenly_spaced(rows * columns, most), max(columns, 1))
    blocks = cut(grey, 8 * np.stack(places, axis=1), 8, 8).reshape(-1, 64)
    unclipped = blocks[(blocks.min(axis=1) > 0) & (blocks.max(axis=1) < 255)]
    values = np.abs(unclipped @ _DCT)
    # Where the cosine has no slope, a cut through the falling histogram biases it least.
    large = values[values > 1.5]
    if not len(large):
        return 0.0, np.inf
    return float(np.cos(2 * np.pi * large).mean()), float(1 / np.sqrt(2 * len(large)))
