"""Opens image files with Pillow, and gets their pixels past damaged metadata."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pillow_heif
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from rdfs.core.disk.files import PathLike
from rdfs.core.errors import InputError, first_line

MAX_PIXELS = 400_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "DIB", "PPM", "WEBP", "GIF", "JPEG2000", "HEIF", "AVIF")
RAW_SUFFIXES = re.compile(
    r"\.(3fr|arw|cr[23w]|dcr|dng|erf|fff|gpr|iiq|k25|kdc|mef|mos|mrw|nef|nrw|orf|pef|raf|raw|"
    r"rw[2l]|sr[2fw]|x3f)",
    re.I,
)

_MAX_METADATA_BYTES = 256 * 10**6
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS // 10**6} megapixels"
_RAW = "it is a camera raw file; develop it to TIFF or PNG first"
# What turns an image upright, for each EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Any JPEG marker but a stuffed byte, a restart, or the tables and header of a further scan.
_END_OF_SCANS = re.compile(rb"\xff[^\x00\xd0-\xd7\xc4\xda\xdd\xff]|\Z")

pillow_heif.register_heif_opener()
# Pillow's own limits would refuse 200-megapixel phone photos, and a long editing history.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, _MAX_METADATA_BYTES)
PngImagePlugin.MAX_TEXT_MEMORY = max(PngImagePlugin.MAX_TEXT_MEMORY, _MAX_METADATA_BYTES)


@contextmanager
def opened(path: PathLike) -> Iterator[Image.Image]:
    """The image, with only its header read. Any failure inside becomes an `InputError`."""
    try:
        if RAW_SUFFIXES.fullmatch(Path(path).suffix):
            raise ValueError(_RAW)
        # Given a name, Pillow maps the file, and scrambles a grey TIFF that is stored on its side.
        with Path(path).open("rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(_TOO_LARGE)
            if getattr(image, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0) & 1:
                raise ValueError(f"its first image is only a thumbnail, so probably {_RAW}")
            yield image
    except UnidentifiedImageError:
        raise InputError(
            f"cannot read {path}: it is not an image, or has pixels that are not supported, "
            "such as floating-point colour or CMYK with alpha; save it as an 8- or 16-bit PNG"
        ) from None
    except Image.DecompressionBombError:
        raise InputError(f"cannot read {path}: {_TOO_LARGE}") from None
    # On a damaged file, the decoders raise errors of every kind.
    except Exception as error:
        kind = type(error) if isinstance(error, InputError) else InputError
        cause = getattr(error, "strerror", None) or first_line(error)
        raise kind(f"cannot read {path}: {cause}") from error


def decode_upright(image: Image.Image, path: PathLike) -> Image.Image:
    """The pixels of an opened file. An orientation that cannot be read counts as upright."""
    try:
        # A download that broke off can be filled up with zeros, which would decode.
        if image.format == "JPEG" and _ends_in_zeros(path):
            raise OSError("image file is truncated")
        image.load()
    except OSError:
        if image.format != "JPEG" or not (mended := _jpeg_without_end_marker(path)):
            raise
        image = mended
    turn = None
    with suppress(Exception):
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _ends_in_zeros(path: PathLike) -> bool:
    with Path(path).open("rb") as file:
        file.seek(-8, io.SEEK_END)
        return not any(file.read())


def _jpeg_without_end_marker(path: PathLike) -> Image.Image | None:
    """The image, if all its pixels are there. Some phones write their panoramas so.

    Pillow's `LOAD_TRUNCATED_IMAGES` would also take half a file. So the file gets two different
    endings, and is complete if no pixel depends on which.
    """
    data = Path(path).read_bytes()
    JpegImagePlugin.JpegImageFile(header := io.BytesIO(data))
    end = _END_OF_SCANS.search(data, header.tell())
    assert end
    if end[0] == b"\xff\xd9":  # It has the marker, and only padding follows.
        return Image.open(io.BytesIO(data), formats=["JPEG"])
    scans = data[: end.start()].rstrip(b"\0")
    if scans.endswith(b"\xff") and len(scans) < end.start():
        scans += b"\0"  # It was a stuffed byte, and no padding.
    images = []
    for filler in (8 * b"\x00", 8 * b"\xaa"):
        restarts = b"".join(bytes([0xFF, 0xD0 + number]) + filler for number in range(8))
        ended = scans.rstrip(b"\xff") + filler + restarts + b"\xff\xd9"
        images.append(Image.open(io.BytesIO(ended), formats=["JPEG"]))
    return images[0] if images[0].tobytes() == images[1].tobytes() else None
