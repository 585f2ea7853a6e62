"""The edited copies of a photo on which `rdfs inspect` is calibrated and measured."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from edits import denoise, scaled, sharpen, tone
from numpy.random import Generator
from PIL import Image, ImageFilter

from rdfs.imaging.images import Pixels, to_grey
from rdfs.imaging.manipulations import MANIPULATIONS, compress_jpeg

Edit = Callable[[Pixels, Generator], Pixels]
REGION = 256
_LARGEST_ENLARGED = 1536


class Trial(NamedTuple):
    """A grey copy, with what was done to it and how it was saved. `box` is an edited region."""

    name: str
    operation: str | None
    saved: str
    grey: Pixels
    box: tuple[int, int, int, int] | None = None


def _task(name: str, setting: float) -> Edit:
    return lambda photo, rng: MANIPULATIONS[name].apply(photo, setting, rng)


def _resizing(low: float, high: float) -> Edit:
    def resize(photo: Pixels, rng: Generator) -> Pixels:
        resized = scaled(photo, round(rng.uniform(low, high) * 20) / 20, rng)
        return resized[:_LARGEST_ENLARGED, :_LARGEST_ENLARGED]

    return resize


def _pillow_blur(photo: Pixels, rng: Generator) -> Pixels:
    return np.array(Image.fromarray(photo).filter(ImageFilter.GaussianBlur(rng.uniform(1, 3))))


EDITS: dict[str, tuple[str | None, Edit]] = {
    "untouched": (None, lambda photo, rng: photo),
    "sharpened": (None, sharpen),
    "denoised": (None, denoise),
    "tone curve": (None, tone),
    **{f"median {size}": ("median", _task("median", size)) for size in (3, 5, 7)},
    "blur 1": ("blur", _task("blur", 1)),
    "blur 1 to 3": ("blur", _pillow_blur),
    **{f"noise {sigma}": ("awgn", _task("awgn", sigma)) for sigma in (2, 5)},
    **{f"CLAHE {clip}": ("clahe", _task("clahe", clip)) for clip in (2, 5)},
    "shrunk 0.8 to 0.95": ("resize", _resizing(0.775, 0.975)),
    "enlarged 1.05 to 1.3": ("resize", _resizing(1.025, 1.325)),
    "enlarged 1.35 to 2": ("resize", _resizing(1.325, 2.025)),
}
SAVED: dict[str, Callable[[Pixels], Pixels]] = {
    "lossless": lambda grey: grey,
    "JPEG 96": lambda grey: compress_jpeg(grey, 96),
    "JPEG 90": lambda grey: compress_jpeg(grey, 90),
    "JPEG 75": lambda grey: compress_jpeg(grey, 75),
    # As a 12-megapixel photo becomes one of 1600 pixels.
    "messaged": lambda grey: compress_jpeg(
        np.array(Image.fromarray(grey).resize([round(0.4 * n) for n in grey.shape[::-1]])), 75
    ),
}


def trials(photo: Pixels, rng: Generator, saved: Sequence[str]) -> Iterator[Trial]:
    """Each edit, made in colour, and then each edited region, saved in each way."""
    for name, (operation, edit) in EDITS.items():
        grey = to_grey(edit(photo, rng))
        yield from (Trial(name, operation, way, SAVED[way](grey)) for way in saved)
    for name in ("median 3", "median 5", "blur 1", "blur 1 to 3"):
        operation, edit = EDITS[name]
        left, top = _textured_place(to_grey(photo), rng)
        area, grey = np.s_[top : top + REGION, left : left + REGION], to_grey(photo).copy()
        grey[area] = to_grey(edit(photo, rng))[area]
        box = (left, top, REGION, REGION)
        for way in (way for way in saved if way in ("lossless", "JPEG 90")):
            yield Trial(f"region of {name}", operation, way, SAVED[way](grey), box)


def _textured_place(grey: Pixels, rng: Generator) -> tuple[int, int]:
    """Of four random squares, the one with the most fine detail."""
    detail = np.abs(cv2.Laplacian(grey, cv2.CV_32F))
    corners = rng.integers(np.array(grey.shape) - REGION + 1, size=(4, 2))
    top, left = max(corners, key=lambda c: np.median(detail[c[0] :, c[1] :][:REGION, :REGION]))
    return int(left), int(top)
