"""Finds resizing by the period that interpolation leaves in a photo's finest detail.

Interpolation by a factor r mirrors each frequency f to 1/r − f, with a fixed phase between the two.
Squaring a row's analytic signal multiplies all such pairs into one tone at 1/r, which adds up over
the rows. A scene has no such pairs, so its own products cancel.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rdfs.imaging.images import Pixels
from rdfs.imaging.tiling import evenly_spaced

MIN_SIDE = 192
# So much of a photo is read along each axis, so that a peak means the same in one of any size.
_LENGTH, _BANDS, _BAND_HEIGHT = 1536, 24, 32
_BINS = 4096
_FREQUENCIES = np.arange(_BINS // 2 + 1) / _BINS


def _distance_to_multiples(step: float) -> np.ndarray:
    return np.abs(_FREQUENCIES - step * np.rint(_FREQUENCIES / step))


# The scene leaks into the lowest. JPEG's blocks have the eighths, and video codecs' the sixteenths.
_IS_CLEAN = (
    (_FREQUENCIES > 0.03)
    & (_distance_to_multiples(1 / 8) > 0.0045)
    & (_distance_to_multiples(1 / 16) > 0.003)
)
_FACTORS = 1 / np.arange(0.25, 1.7, 1 / _BINS / 2)
# Peaks lie at these multiples of 1/r: its own, its overtones, and an earlier JPEG's block grid.
_MULTIPLES = np.array([1, 2, 3, *np.arange(1, 8) / 8])[:, None]
_WEIGHTS = np.array([2, 1, 1, *np.ones(7)])[:, None]
_FAINTEST_PEAK, _MOST_PEAKS = 6.0, 8


@dataclass(frozen=True)
class Resampling:
    """The strongest period that a photo has along both axes.

    Attributes:
        strength: its power, where what is not periodic has 1.
        factors: the scale factors that would explain it, the likeliest first.
    """

    strength: float = 0.0
    factors: tuple[float, ...] = ()


def find_resampling(grey: Pixels) -> Resampling:
    if min(grey.shape) < MIN_SIDE:
        return Resampling()
    across, down = _spectrum(grey), _spectrum(grey.T)
    # A fence or a fabric is periodic along one axis, so the weaker one has the last word.
    both = np.minimum(np.sqrt(across * down), 2 * np.minimum(across, down))
    both = _without_skirts(both)
    return Resampling(float(both[_IS_CLEAN].max()), _likely_factors(both))


def _without_skirts(spectrum: np.ndarray) -> np.ndarray:
    """The scene widens each line of JPEG's grid to both sides, while a true peak lies on one."""
    bins, spacing = np.arange(len(spectrum)), _BINS // 8
    lines = spacing * np.rint(bins / spacing).astype(int)
    widened = sliding_window_view(np.pad(spectrum, 4), 9).max(axis=1)
    opposite = widened[np.minimum(2 * lines - bins, len(spectrum) - 1).clip(min=0)]
    is_near = (np.abs(bins - lines) < 0.012 * _BINS) & (lines > 0) & (lines < _BINS // 2)
    return np.where(is_near, spectrum / np.maximum(1, opposite / 2), spectrum)


def _spectrum(grey: Pixels) -> np.ndarray:
    """The power of each period along the rows, over that of the periods around it."""
    left = max(0, (grey.shape[1] - _LENGTH) // 32 * 16)
    bands = evenly_spaced(len(grey) // _BAND_HEIGHT, _BANDS)
    rows = (_BAND_HEIGHT * bands[:, None] + np.arange(_BAND_HEIGHT)).ravel()
    sample = np.ascontiguousarray(grey[rows, left : left + _LENGTH], np.float32)
    bends = np.diff(sample, 2, axis=1)
    # The first survives JPEG better, and the second shows a faint period through a sharp scene.
    power = sum(_contrast(_squared_analytic(x)) for x in (bends, np.diff(bends, axis=0) / 2)) / 2
    # Rounding the two sides to whole pixels moves their peaks apart a little.
    return sliding_window_view(np.pad(power, 2), 5).max(axis=1)


def _squared_analytic(detail: np.ndarray) -> np.ndarray:
    """Its sum over the rows, after edges and strong frequencies have been brought level."""
    level = detail / (cv2.blur(np.abs(detail), (17, 9)) + 0.5)
    length = cv2.getOptimalDFTSize(level.shape[1])
    spectra = np.fft.rfft(level, length)
    power = np.square(np.abs(spectra)).mean(axis=0)
    passed = np.clip(10 * np.fft.rfftfreq(length) - 1.25, 0, 1)
    analytic = np.fft.ifft(spectra * (passed / np.sqrt(power + 1e-6)).astype(np.float32), length)
    return np.einsum("ij,ij->j", analytic, analytic)[: level.shape[1] // 16 * 16]


def _contrast(profile: np.ndarray) -> np.ndarray:
    """The power spectrum over its running median, scaled so that noise has a mean of 1."""
    blocks = profile.reshape(-1, 16)
    profile = (blocks - blocks.mean(axis=0)).ravel()  # Or the block grid would leak far.
    ends = np.minimum(np.arange(len(profile)), np.arange(len(profile))[::-1]) + 0.5
    window = np.sin(np.pi / 2 * np.minimum(ends / (0.15 * len(profile)), 1)) ** 2
    power = np.abs(np.fft.fft(np.conj(profile) * window, _BINS)[: len(_FREQUENCIES)]) ** 2
    around = np.median(sliding_window_view(np.pad(power[::8], 16, "reflect"), 33), axis=1)
    return np.log(2) * power / (np.interp(_FREQUENCIES, _FREQUENCIES[::8], around) + 1e-9)


def _likely_factors(spectrum: np.ndarray) -> tuple[float, ...]:
    """Several factors give one period. Those that explain the other peaks too come first."""
    cycles = _MULTIPLES / _FACTORS
    expected = np.abs(cycles - np.rint(cycles)) * _BINS
    left, scores = spectrum * _IS_CLEAN, np.zeros(len(_FACTORS))
    for _ in range(_MOST_PEAKS):
        peak = int(left.argmax())
        if left[peak] < _FAINTEST_PEAK:
            break
        # The running maximum has made it five bins wide, of which this is the first.
        explained = (np.abs(expected - (peak + 2)) <= 4) * _WEIGHTS
        scores += np.log(left[peak] / 2) ** 2 * explained.max(axis=0)
        left[max(0, peak - 24) : peak + 28] = 0
    scores *= np.where((_FACTORS > 0.7) & (_FACTORS < 2.02), 1, 0.85)  # The others are rare.
    found: list[float] = []
    for best in np.argsort(-scores, kind="stable")[: (scores > 0.7 * scores.max()).sum()]:
        if all(abs(_FACTORS[best] / factor - 1) > 0.015 for factor in found):
            found.append(float(_FACTORS[best]))
    return tuple(round(factor, 2) for factor in found[:3])
