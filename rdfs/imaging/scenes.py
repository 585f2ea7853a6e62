"""Finds the files that show one scene, by their content.

A photo's signature is the signs of 256 low spatial frequencies of its local contrast. Filtering,
resizing, recompression and a change of tone flip few of them, and an unlike photo flips half.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache

import cv2
import numpy as np

from rdfs.imaging.images import Pixels

_SIDE, _BORDER, _FREQUENCIES = 64, 3, 16
_BITS = _FREQUENCIES**2
# Unlike photos differ in 128 ± 8 bits, and a copy seldom in more than 50.
_MAX_DISTANCE = 68
# Where most pairs are nearer than usual, a copy must lie as many deviations below them.
_FEWEST_TO_TELL, _USUAL_DISTANCE, _DEVIATIONS, _MIN_LIMIT = 32, 124, 7.5, 24
# A photo with less structure than this is known only by its name and its exact pixels. What little
# it has, such as a frame or a date stamp, may be the same in other photos.
_MIN_SPREAD, _MIN_COEFFICIENT = 0.1, 0.2
# Up to this many signatures are all compared. More are sorted, and compared within runs.
_ALL_PAIRS, _RUN, _ORDERS = 4096, 256, 32


def signature_of(grey: Pixels) -> str:
    """64 hexadecimal digits; or nothing, for a photo that is all but flat."""
    # Sampling first keeps the time independent of the photo's size.
    sampled = cv2.resize(grey, (4 * _SIDE, 4 * _SIDE), interpolation=cv2.INTER_LINEAR)
    small = cv2.resize(sampled, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = small - cv2.blur(small, (7, 7))
    contrast = cv2.blur(np.abs(detail), (13, 13))
    # At the border, any slope of brightness would look like detail.
    inner = (slice(_BORDER, -_BORDER),) * 2
    normalised = detail[inner] / (contrast[inner] + 1)
    spectrum = _cosines(len(normalised)) @ normalised @ _cosines(len(normalised)).T
    # The share of the photo over which these frequencies' energy is spread: a third, if evenly.
    energy = np.square(_cosines(_FREQUENCIES + 1).T @ spectrum @ _cosines(_FREQUENCIES + 1))
    is_faint = np.median(np.abs(spectrum)) < _MIN_COEFFICIENT
    if is_faint or energy.mean() ** 2 < _MIN_SPREAD * np.square(energy).mean():
        return ""
    return np.packbits(spectrum > 0).tobytes().hex()


@cache
def _cosines(side: int) -> np.ndarray:
    """Rows 1 to 16 of the orthonormal DCT. Row 0 would make all horizons alike."""
    angles = np.outer(np.arange(1, _FREQUENCIES + 1), np.arange(side) + 0.5) * np.pi / side
    return (np.cos(angles) * np.sqrt(2 / side)).astype(np.float32)


def group_scenes(signatures: Sequence[str], names: Sequence[Hashable] = ()) -> np.ndarray:
    """A number for each file. It is equal for like signatures, for equal names, and for chains."""
    scenes = np.arange(len(signatures))
    if len(names):
        first: dict[Hashable, int] = {}
        scenes = np.array([first.setdefault(name, row) for row, name in enumerate(names)])
    rows = np.flatnonzero([bool(signature) for signature in signatures])
    packed = np.frombuffer(bytes.fromhex("".join(signatures)), np.uint8)
    bits = np.unpackbits(packed).reshape(-1, _BITS)
    limit = _max_distance(bits)
    for runs in _candidates(bits):
        pairs = [rows[run[_like_pairs(bits[run], limit)]] for run in runs]
        scenes = _joined(scenes, np.concatenate(pairs))
    return scenes


def _max_distance(bits: np.ndarray) -> float:
    """Lower in a set whose unlike images resemble each other, as aligned faces do."""
    if len(bits) < _FEWEST_TO_TELL:
        return _MAX_DISTANCE
    first, second = np.random.default_rng(0).integers(len(bits), size=(2, 4000))
    distances = (bits[first] != bits[second]).sum(axis=1)[first != second]
    low, middle = np.quantile(distances, (0.16, 0.5))
    if middle >= _USUAL_DISTANCE:
        return _MAX_DISTANCE
    return float(np.clip(middle - _DEVIATIONS * (middle - low), _MIN_LIMIT, _MAX_DISTANCE))


def _candidates(bits: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Runs of rows that may be alike. Sorted by a few random bits, a copy often lies nearby."""
    if len(bits) <= _ALL_PAIRS:
        yield [np.arange(len(bits))]
        return
    rng = np.random.default_rng(0)
    for _ in range(_ORDERS):
        keys = bits[:, rng.permutation(_BITS)[:32]] @ (1 << np.arange(32))
        yield np.array_split(keys.argsort(), len(bits) // _RUN)


def _like_pairs(bits: np.ndarray, limit: float) -> np.ndarray:
    signs = 2 * bits.astype(np.float32) - 1
    pairs = np.argwhere(signs @ signs.T >= _BITS - 2 * limit)
    return pairs[pairs[:, 0] < pairs[:, 1]]


def _joined(scenes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    if not len(pairs):
        return scenes
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(pairs)), scenes[pairs].T), shape=(len(scenes),) * 2)
    return csgraph.connected_components(links, directed=False)[1][scenes]
