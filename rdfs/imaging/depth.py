"""Pixels of more than 8 bits, which often fill only a part of their 16-bit container."""

import cv2
import numpy as np
from PIL import ExifTags, Image

from rdfs.core.disk.files import PathLike
from rdfs.core.errors import InputError

_SENSOR_DEPTHS = (8, 10, 12, 14)
_DEEP_COLOUR_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")
# In a 16-bit file, 14-bit data stays below this 8-bit level.
DARK = 64


class UnknownDepthError(InputError):
    """A file is either a dark 16-bit image or a bright one of fewer bits."""

    reason = (
        "unknown bit depth: it fills under a quarter of its 16 bits, so it is very dark or has "
        "fewer bits; scale it to the full range"
    )


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def deep_grey(image: Image.Image, header: Image.Image) -> tuple[np.ndarray, int]:
    """The values of a decoded image of integers or floats, and the value of white."""
    values, tags = np.asarray(image), getattr(header, "tag_v2", {})
    (bits, *_) = tags.get(ExifTags.Base.BitsPerSample, (16,))
    white = 1 if image.mode == "F" else 2 ** min(bits, 16) - 1
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its values run from {values.min()} to {values.max()}, not 0 to {white}")
    # In a TIFF, zero may be white. Pillow inverts only images of up to 8 bits.
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        values = white - values
    return values, white


def deep_colour(path: PathLike, image: Image.Image, header: Image.Image) -> np.ndarray | None:
    """The 16-bit RGB or RGBA values, of which Pillow keeps the upper 8 bits; if there are any."""
    if header.format not in _DEEP_COLOUR_FORMATS or image.mode not in ("RGB", "RGBA"):
        return None
    # OpenCV turns a PNG upright only when it may drop the alpha.
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    stored = cv2.imdecode(
        np.fromfile(path, np.uint8), flags if header.format == "PNG" else cv2.IMREAD_UNCHANGED
    )
    if stored is None or stored.dtype != np.uint16 or stored.ndim != 3:
        return None
    values = stored[..., [2, 1, 0, 3][: stored.shape[2]]]
    # OpenCV misreads a TIFF in planes, and does not scale a PPM by the white that it states.
    coarse, upper = np.asarray(image)[..., :3], (values[..., :3] // 256).astype(np.uint8)
    if coarse.shape == upper.shape and cv2.absdiff(coarse, upper).max() <= 1:
        return values
    if header.format != "PPM" and coarse.max() < DARK:
        raise UnknownDepthError(UnknownDepthError.reason)
    return None


def real_white(values: np.ndarray, white: int, header: Image.Image) -> int:
    """The value of white in data whose container has that `white`."""
    highest = int(values.max())
    if white != 2**16 - 1 or highest >= DARK * 256 or highest == values.min():
        return white
    tags = getattr(header, "tag_v2", {})
    for tag in (ExifTags.Base.MaxSampleValue, ExifTags.Base.SMaxSampleValue):
        # Writers also put the container's white here, or the brightest pixel.
        stated = np.max(tags.get(tag, 0))
        if highest <= stated and _is_sensor_white(stated):
            return int(stated)
    if _is_sensor_white(highest):
        return highest
    was_8_bits = not (values % 257).any() or not (values % 256).any()
    if was_8_bits:
        return white
    raise UnknownDepthError(UnknownDepthError.reason)


def _is_sensor_white(value: float) -> bool:
    return any(value == 2**bits - 1 for bits in _SENSOR_DEPTHS)
