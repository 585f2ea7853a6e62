"""A verdict on a whole photo, or an honest "undecided"."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.disk.files import PathLike
from rdfs.errors import require
from rdfs.imaging.depth import UnknownDepthError
from rdfs.imaging.images import Pixels, read_image
from rdfs.imaging.tiling import WHOLE, cut, grid, least_side, patch_shape, spread
from rdfs.models import Detector, wrap
from rdfs.photos.evidence import can_vote, fewest_votes, pool
from rdfs.photos.face_splicing import LitFaces
from rdfs.photos.heatmap import overlay, score_map
from rdfs.photos.jpeg_quality import jpeg_quality
from rdfs.photos.verdict import CLASS_NAMES, Detection
from rdfs.scoring import score

_MOST_VOTES = 1024
# The estimate of JPEG quality is good to about this much.
_QUALITY_TOLERANCE = 3
NO_FACES = "face boxes are for an illuminant-knn detector"

Faces = Sequence[Sequence[float] | str] | None


def detect(detector: nn.Module, image: PathLike | Pixels, faces: Faces = None) -> Detection:
    """Judge a whole photo, given as a file or as grey uint8 H×W.

    A detector of faces takes RGB H×W×3, and `faces` as (x, y, width, height) if they are known.
    """
    detector = wrap(detector)
    try:
        if detector.judges_faces:
            return _lit(image, faces).judged(detector)
        require(faces is None, NO_FACES)
        return judge(detector, grey_pixels(image))[0]
    except UnknownDepthError as error:
        return Detection("undecided", reason=error.reason)


def judge(detector: Detector, pixels: Pixels) -> tuple[Detection, Tensor]:
    """The verdict on a grey photo, and the votes that it rests on. No other code gives one."""
    size, rules = detector.info.patch_size, detector.info.whole_image
    patches = grid_patches(pixels, size)
    voters = patches[can_vote(patches)]
    scores, votes = torch.empty(0), tuple[Any, ...]()
    if len(voters):
        scores = score(detector, voters[spread(len(voters), _MOST_VOTES)])
        votes = (pool(scores), (scores > 0).float().mean().item(), len(scores))
    if len(patches) < fewest_votes(size):
        square = f"{least_side(size)}×{least_side(size)}"
        needed = (
            f"{square} pixels" if size == WHOLE else f"{fewest_votes(size)} patches of {square}"
        )
        reason = f"too small: it needs {needed}"
    elif len(scores) < fewest_votes(size):
        reason = "flat or saturated: too little of it carries evidence"
    elif (quality := jpeg_quality(pixels)) < rules.lowest_jpeg_quality - _QUALITY_TOLERANCE:
        reason = (
            f"too compressed: JPEG quality is about {quality:.0f}, "
            f"and this detector needs {rules.lowest_jpeg_quality}"
        )
    elif (label := rules.label_of(pool(scores))) is None:
        reason = (
            f"weak evidence: both kinds of photo score between {rules.pristine_up_to:+.2f} "
            f"and {rules.manipulated_above:+.2f}"
        )
    else:
        return Detection(CLASS_NAMES[label], *votes), scores
    return Detection("undecided", *votes, reason=reason), scores  # type: ignore[misc]


def heatmap(detector: nn.Module, image: PathLike | Pixels, faces: Faces = None) -> Pixels:
    """The photo as RGB: red where it looks manipulated, blue where pristine, grey where flat.

    A detector of faces shows the illuminant map, the boxes, and the odd pair in red.
    """
    detector = wrap(detector)
    if detector.judges_faces:
        lit = _lit(image, faces)
        return lit.picture(lit.judged(detector))
    pixels = grey_pixels(image)
    return overlay(pixels, *score_map(detector, pixels))


def _lit(image: PathLike | Pixels, faces: Faces) -> LitFaces:
    is_file = isinstance(image, str | os.PathLike)
    return LitFaces(read_image(image, colour=True) if is_file else np.asarray(image), faces)  # type: ignore[arg-type]


def grey_pixels(image: PathLike | Pixels) -> Pixels:
    pixels = read_image(image) if isinstance(image, str | os.PathLike) else np.asarray(image)
    require(
        pixels.dtype == np.uint8 and pixels.ndim == 2,
        f"an image is a file or grey uint8 H×W, not {pixels.dtype} of shape {pixels.shape}",
    )
    return pixels


def grid_patches(pixels: Pixels, size: int) -> Tensor:
    """The photo's whole patches, as uint8 N×1×P×P, row by row; or the photo as the one patch."""
    height, width = patch_shape(pixels.shape, size)
    return torch.from_numpy(cut(pixels, grid(pixels.shape, size), height, width))[:, None]
