"""Pixels that lie in a file, so that a large data set takes no memory."""

import mmap
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from rdfs.imaging.images import Pixels


def in_temporary_file(arrays: Iterable[Pixels]) -> Pixels:
    """The arrays' bytes, end to end. The file has no name, and goes with the result."""
    with tempfile.TemporaryFile() as file:
        for array in arrays:
            file.write(np.ascontiguousarray(array).data)
            release(array)
        file.flush()
        return np.asarray(np.memmap(file, np.uint8, "r+"))


def release(pixels: Pixels) -> None:
    """Give back the pages that reading a mapped array brought in. The system still caches them."""
    owner: Any = pixels
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
