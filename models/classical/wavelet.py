"""Moments of the characteristic functions of wavelet subbands (Shi and colleagues, 2005)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rdfs.imaging.images import Pixels
from rdfs.models.classical.family import Family, histograms

_LEVELS, _ORDERS = 3, (1, 2, 3)


@dataclass(frozen=True, kw_only=True)
class WaveletMoments(Family):
    """Three moments of each of 13 subbands, of the image and then of its prediction error."""

    count = 78
    smallest_side = 16

    def of_stack(self, stack: Pixels) -> np.ndarray:
        images = stack.astype(np.int16)
        moments = [
            _moments(band, bins)
            for plane in (images, _prediction_error(images))
            for band, bins in _subbands(plane)
        ]
        return np.concatenate(moments, axis=1)


def _prediction_error(images: np.ndarray) -> np.ndarray:
    """By JPEG-LS's median edge detector, without the first row and column."""
    left, above, corner = images[:, 1:, :-1], images[:, :-1, 1:], images[:, :-1, :-1]
    lowest, highest = np.minimum(left, above), np.maximum(left, above)
    return images[:, 1:, 1:] - np.minimum(np.maximum(left + above - corner, lowest), highest)


def _subbands(images: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Orthonormal Haar coefficients, rounded, each band with enough bins for any of its values."""
    yield images, 512
    low = images
    for level in range(1, _LEVELS + 1):
        low = low[:, : low.shape[1] // 2 * 2, : low.shape[2] // 2 * 2]
        sums, differences = low[:, ::2] + low[:, 1::2], low[:, ::2] - low[:, 1::2]
        bands = [
            op(rows[..., ::2], rows[..., 1::2])
            for rows in (sums, differences)
            for op in (np.add, np.subtract)
        ]
        low = bands[0]
        # Halves all round up. To even, they would put a comb on the histogram.
        yield from (((band + 2 ** (level - 1)) >> level, 512 << level) for band in bands)


def _moments(band: np.ndarray, bins: int) -> np.ndarray:
    # Negative values wrap round, which changes only the phase.
    magnitudes = np.abs(np.fft.rfft(histograms(band & (bins - 1), bins)))[:, 1:]
    frequencies = np.arange(1, bins // 2 + 1)[:, None] / bins
    return magnitudes @ frequencies**_ORDERS / magnitudes.sum(axis=1, keepdims=True).clip(min=1e-9)
