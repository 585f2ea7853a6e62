"""SPAM's compiled pixel loops. They are apart so that only SPAM waits for numba to load."""

from collections.abc import Callable

import numpy as np
from numba import njit

from rdfs.imaging.images import Pixels

# Rows and columns from one pixel to the next: across, down, and the two diagonals.
_AXES = ((0, 1), (1, 0), (1, 1), (1, -1))


def _compiled(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    try:
        return njit(cache=True, nogil=True)(function)
    except RuntimeError:  # Numba found no folder that it can write its cache to.
        return njit(nogil=True)(function)


@njit(inline="always")
def _clipped(difference: int) -> int:
    return np.int16(min(max(np.int16(difference), np.int16(-3)), np.int16(3)))  # type: ignore[return-value,call-overload]


@njit(inline="always")
def _run(image: Pixels, top: int, axis: int, place: int) -> Pixels:
    """Pixel number `place` of every run of four along `axis` that starts in row `top`."""
    down, across = _AXES[axis]
    left = across * place + (3 if across < 0 else 0)
    return image[top + down * place, left : left + image.shape[1] - 3 * abs(across)]


@_compiled
def count_triples(stack: Pixels) -> np.ndarray:
    """N×4×343 counts of the triples of differences, walking each axis forwards."""
    count, height, width = stack.shape
    counts = np.empty((count, 4, 343), np.int64)
    bins = np.empty(width, np.uint16)
    # Smooth images hit one bin again and again; four tallies keep those writes from queueing.
    tallies = np.empty((4, 343), np.int32)
    for number in range(count):
        image = stack[number]
        for axis in range(4):
            tallies[:] = 0
            for top in range(height - 3 * _AXES[axis][0]):
                a, b = _run(image, top, axis, 0), _run(image, top, axis, 1)
                c, d = _run(image, top, axis, 2), _run(image, top, axis, 3)
                for x in range(len(a)):
                    first = _clipped(np.int16(a[x]) - np.int16(b[x]))
                    second = _clipped(np.int16(b[x]) - np.int16(c[x]))
                    third = _clipped(np.int16(c[x]) - np.int16(d[x]))
                    bins[x] = 49 * first + 7 * second + third + 171
                for group in range(len(a) // 4):
                    for lane in range(4):
                        tallies[lane, bins[4 * group + lane]] += 1
                for x in range(len(a) // 4 * 4, len(a)):
                    tallies[0, bins[x]] += 1
            for index in range(343):
                counts[number, axis, index] = (
                    tallies[0, index] + tallies[1, index] + tallies[2, index] + tallies[3, index]
                )
    return counts


@_compiled
def best_moves(stack: Pixels, worth: np.ndarray) -> np.ndarray:
    """Each pixel's signed gain from its better move, if a triple is `worth[image, axis, bin]`.

    A pixel lies in four runs on each axis, so only those counts are updated.
    """
    count, height, width = stack.shape
    slopes = np.empty(stack.shape, np.float32)
    gains = np.empty((2, height, width), np.float32)
    for number in range(count):
        image = stack[number]
        gains[:] = 0
        for axis in range(4):
            for top in range(height - 3 * _AXES[axis][0]):
                _add_gains(image, worth[number, axis], top, axis, 1, gains[0])
                _add_gains(image, worth[number, axis], top, axis, -1, gains[1])
        for y in range(height):
            for x in range(width):
                up = max(gains[0, y, x], 0) if image[y, x] < 255 else 0
                down = max(gains[1, y, x], 0) if image[y, x] > 0 else 0
                slopes[number, y, x] = up if up >= down else -down
    return slopes


@njit(inline="always")
def _add_gains(
    image: Pixels, worth: np.ndarray, top: int, axis: int, move: int, gains: np.ndarray
) -> None:
    a, b = _run(image, top, axis, 0), _run(image, top, axis, 1)
    c, d = _run(image, top, axis, 2), _run(image, top, axis, 3)
    at_a, at_b = _run(gains, top, axis, 0), _run(gains, top, axis, 1)
    at_c, at_d = _run(gains, top, axis, 2), _run(gains, top, axis, 3)
    for x in range(len(a)):
        ab, bc, cd = np.int32(a[x]) - b[x], np.int32(b[x]) - c[x], np.int32(c[x]) - d[x]
        first, second, third = 49 * _clipped(ab), 7 * _clipped(bc), _clipped(cd) + 171
        now = worth[np.uint16(first + second + third)]
        at_a[x] += worth[np.uint16(49 * _clipped(ab + move) + second + third)] - now
        at_b[x] += (
            worth[np.uint16(49 * _clipped(ab - move) + 7 * _clipped(bc + move) + third)] - now
        )
        at_c[x] += (
            worth[np.uint16(first + 7 * _clipped(bc - move) + _clipped(cd + move) + 171)] - now
        )
        at_d[x] += worth[np.uint16(first + second + _clipped(cd - move) + 171)] - now
