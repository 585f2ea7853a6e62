"""Reads and writes image files. Every class of image passes through the same decoder."""

import hashlib
import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from rdfs.core.disk.files import PathLike, write_bytes
from rdfs.core.errors import InputError, require
from rdfs.imaging import depth
from rdfs.imaging.decoding import decode_upright, opened

Pixels = NDArray[np.uint8]

_PIXELS_AT_ONCE = 200_000_000
_WHITE_16 = 2**16 - 1


@dataclass(frozen=True, order=True)
class Compression:
    """How a file was stored. `step` is a JPEG's mean luminance quantisation step."""

    kind: str = "lossless"
    step: float = 0.0

    def __str__(self) -> str:
        return f"JPEG with mean quantisation step {self.step:.1f}" if self.step else self.kind


def read_image(path: PathLike, *, colour: bool = False) -> Pixels:
    """Read an image file, upright. Alpha is dropped, and deeper pixels are scaled to 8 bits.

    Args:
        path: the file.
        colour: keep its colours, if it has any.

    Returns:
        uint8 pixels: grey H×W, or with `colour` RGB H×W×3.
    """
    with opened(path) as header:
        image = decode_upright(header, path)
        if depth.is_deep_grey(image):
            values, white = depth.deep_grey(image, header)
            return _scaled(values, depth.real_white(values, white, header))
        image.info.pop("transparency", None)
        has_colour = Image.getmodebase(image.mode) != "L"
        pixels = np.array(image.convert("RGB" if colour and has_colour else "L"))
        if (
            pixels.max() <= depth.DARK
            and (rgb := _rescaled_colour(path, image, header)) is not None
        ):
            return rgb if colour else to_grey(rgb)
        return pixels


def _rescaled_colour(path: PathLike, image: Image.Image, header: Image.Image) -> Pixels | None:
    """The RGB pixels of a 16-bit colour file that holds fewer bits."""
    if (values := depth.deep_colour(path, image, header)) is None:
        return None
    white = depth.real_white(values[..., :3], _WHITE_16, header)
    return None if white == _WHITE_16 else _scaled(values[..., :3], white)


def _scaled(values: np.ndarray, white: int) -> Pixels:
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)


def to_grey(pixels: Pixels) -> Pixels:
    """RGB as `read_image` would turn it grey. Grey passes through."""
    return pixels if pixels.ndim == 2 else np.array(Image.fromarray(pixels).convert("L"))


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """A photo as grey H×W, or as H×W×3. A grey file has three equal channels."""
    if channels == 1:
        return to_grey(pixels)
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


def resized(pixels: Pixels, size: int) -> Pixels:
    """As torchvision's `Resize((size, size))` makes it of a Pillow image."""
    return np.array(Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR))


def memory_share(*paths: Path) -> float:
    """The files' share of the pixels that may be decoded at once."""
    pixels = 0
    for path in paths:
        with suppress(InputError), opened(path) as image:
            pixels += image.width * image.height
    return pixels / _PIXELS_AT_ONCE


def read_size(path: PathLike) -> tuple[int, int]:
    """The shorter and the longer side, from the header alone."""
    with opened(path) as image:
        return min(image.size), max(image.size)


def read_compression(path: PathLike) -> Compression:
    """From the header alone."""
    with opened(path) as image:
        if tables := getattr(image, "quantization", None):
            return Compression("JPEG", float(np.mean(tables[min(tables)])))
        if image.info.get("compression") in ("jpeg", "tiff_jpeg"):
            return Compression("JPEG in TIFF")
        lossy = image.format in ("WEBP", "HEIF", "AVIF", "JPEG2000", "GIF")
        return Compression(str(image.format)) if lossy else Compression()


def copy_as_png(path: PathLike) -> bytes:
    """A PNG file with the pixels of this one, upright, and with their alpha and their 16 bits."""
    with opened(path) as header:
        if header.format == "PNG":
            return Path(path).read_bytes()
        image = decode_upright(header, path)
        if depth.is_deep_grey(image):
            values, white = depth.deep_grey(image, header)
            return _png(np.rint(values * (_WHITE_16 / white)).astype(np.uint16))
        if (colours := depth.deep_colour(path, image, header)) is not None:
            return _png(colours)
        mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
        image = image.convert(f"{mode}A" if image.has_transparency_data else mode)
        image.save(file := io.BytesIO(), "PNG", compress_level=1, icc_profile=None)
        return file.getvalue()


def encode_png(pixels: Pixels) -> bytes:
    require(checked_photo(pixels).size, "a PNG file needs at least one pixel")
    return _png(pixels)


def _png(pixels: np.ndarray) -> bytes:
    # OpenCV's encoder is three times as fast as Pillow's, and writes 16-bit colour.
    stored = pixels
    if pixels.ndim == 3:
        order = cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA
        stored = cv2.cvtColor(pixels, order)
    succeeded, encoded = cv2.imencode(".png", stored)
    if not succeeded:
        raise InputError(f"an image of {pixels.shape[1]}×{pixels.shape[0]} does not fit a PNG file")
    return encoded.tobytes()


def write_png(path: PathLike, pixels: Pixels, *, force: bool = False) -> None:
    """Save an image without loss.

    Args:
        path: the file. `force` replaces one that exists.
        pixels: uint8, H×W or H×W×3.
    """
    write_bytes(path, encode_png(pixels), force=force)


def image_hash(pixels: Pixels) -> str:
    """Identifies a photo by its grey pixels, whatever its name or lossless format."""
    digest = hashlib.sha256(f"{pixels.shape[0]}x{pixels.shape[1]}".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:16]


def checked_photo(photo: ArrayLike) -> Pixels:
    """The photo as an array, if it is uint8 H×W or H×W×3."""
    pixels = np.asarray(photo)
    require(
        pixels.dtype == np.uint8 and pixels.ndim > 1 and pixels.shape[2:] in ((), (3,)),
        f"a photo is uint8 H×W or H×W×3, not {pixels.dtype} of shape {pixels.shape}",
    )
    return pixels
