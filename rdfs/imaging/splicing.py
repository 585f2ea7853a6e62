"""Splices as in the Columbia set: each block has one seam, with other content beyond it."""

import numpy as np

from rdfs.imaging.images import Pixels
from rdfs.imaging.tiling import cut, grid, pasted


def splice(
    image: Pixels, side: float, rng: np.random.Generator, *, is_free: bool, is_random: bool
) -> Pixels:
    """Beyond its seam, each square block shows another block of the photo, upside down.

    Args:
        is_free: the seam winds, where it would otherwise be straight.
        is_random: it lies across or down, and anywhere in the middle half of the block. Otherwise
            it runs down the middle.
    """
    size = min(int(side), *image.shape[:2])
    corners = grid(image.shape, size)
    blocks = cut(image, corners, size, size)
    # A neighbour could continue the scene, so the donor lies far off.
    shift = len(blocks) // 2 + int(rng.integers(max(1, len(blocks) // 4)))
    donors = np.roll(blocks, shift, axis=0)[:, ::-1, ::-1].copy()
    for block, donor in zip(blocks, donors, strict=True):
        beyond = _beyond_a_seam(size, rng, is_free, is_random)
        block[beyond] = donor[beyond]
    return pasted(image, corners, blocks)


def _beyond_a_seam(
    size: int, rng: np.random.Generator, is_free: bool, is_random: bool
) -> np.ndarray:
    along = (np.arange(size) + 0.5) / size
    seam = np.full(size, rng.uniform(0.25, 0.75) if is_random else 0.5)
    for waves in (1, 2, 3) if is_free else ():
        seam += rng.uniform(0.04, 0.12) / waves * np.sin(2 * np.pi * (waves * along + rng.random()))
    beyond = along > seam[:, None]
    return np.rot90(beyond, int(rng.integers(4))) if is_random else beyond
