"""The illuminant map of a colour photo (Baby and Jose), and the pairs of faces in it."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal

import cv2
import numpy as np

from rdfs.core.errors import require
from rdfs.core.settings import PositiveFloat, checked
from rdfs.imaging.faces.boxes import MAX_FACES, Box
from rdfs.imaging.faces.finder import find_faces
from rdfs.imaging.images import Pixels

# The side of a face in a pair.
FACE_SIDE = 96

# Light changes slowly, so a larger photo is shrunk to this many pixels first.
_MAX_PIXELS = 500_000
_SUPERPIXELS = {"scale": 300, "sigma": 0.2, "min_size": 15}


def illuminant_map(photo: Pixels, *, order: int = 1, power: float = 1, sigma: float = 3) -> Pixels:
    """Paint each superpixel in the colour of its light, estimated by generalised grey world.

    Args:
        photo: RGB uint8 H×W×3.
        order: 0 averages the colours, and 1 the lengths of their gradients.
        power, sigma: the Minkowski norm, and the deviation of the smoothing in pixels.

    Returns:
        The map, of the same shape. Each pixel's channels sum to 255.
    """
    from skimage.segmentation import felzenszwalb

    require(photo.dtype == np.uint8 and photo.shape[2:] == (3,), "a photo must be RGB uint8 H×W×3")
    checked("order", order, Literal[0, 1])
    checked("power", power, PositiveFloat)
    checked("sigma", sigma, PositiveFloat)
    height, width, _ = photo.shape
    scale = min(1, (_MAX_PIXELS / (height * width)) ** 0.5)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    small = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
    segments = felzenszwalb(small, **_SUPERPIXELS)

    evidence = cv2.GaussianBlur(small.astype(np.float32), (0, 0), sigma * scale)
    if order:
        evidence = np.hypot(cv2.Sobel(evidence, -1, 1, 0), cv2.Sobel(evidence, -1, 0, 1))
    channels = evidence.reshape(-1, 3).T.astype(float) ** power
    # The floor makes a superpixel with no evidence grey.
    lights = np.stack([np.bincount(segments.ravel(), channel) for channel in channels], axis=1)
    lights = lights ** (1 / power) + 1e-6
    colours = np.rint(255 * lights / lights.sum(axis=1, keepdims=True)).astype(np.uint8)
    large = cv2.resize(colours[segments], (width, height), interpolation=cv2.INTER_NEAREST)
    return np.asarray(large, np.uint8)


def pair_image(first: Pixels, second: Pixels) -> Pixels:
    """Two RGB crops of a map as one grey image: faces side by side, channels one under another.

    In this form a pair goes through data sets, scoring and keyed selection like any image.
    """
    # A box's rim holds hair and background, whose colours say nothing of the light on the skin.
    middles = (
        crop[len(crop) // 6 : -len(crop) // 6, crop.shape[1] // 6 : -crop.shape[1] // 6]
        for crop in (first, second)
    )
    faces = [
        cv2.resize(middle, (FACE_SIDE, FACE_SIDE), interpolation=cv2.INTER_AREA)
        for middle in middles
    ]
    return np.hstack(faces, dtype=np.uint8).transpose(2, 0, 1).reshape(3 * FACE_SIDE, 2 * FACE_SIDE)


class LitFaces:
    """A photo's illuminant map and face boxes. Without boxes, a face detector looks for them."""

    def __init__(self, photo: Pixels, faces: Sequence[Box | Sequence[float] | str] | None) -> None:
        require(photo.dtype == np.uint8, "a photo is a file, or uint8 H×W×3")
        require(len(faces or ()) <= MAX_FACES, f"a photo may have at most {MAX_FACES} faces")
        self.is_grey = photo.ndim == 2 or not np.ptp(photo, axis=2).any()
        self.boxes = find_faces(photo) if faces is None else [Box.of(face) for face in faces]
        self.map = illuminant_map(np.dstack([photo] * 3) if photo.ndim == 2 else photo)

    def pairs(self) -> Iterator[tuple[tuple[int, int], Pixels]]:
        crops = [box.crop(self.map) for box in self.boxes]
        for first, second in combinations(range(len(crops)), 2):
            yield (first, second), pair_image(crops[first], crops[second])
