"""Finds faces with scikit-image's LBP cascade. It misses some, and makes some up."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from rdfs.core.compute.parallel import parallel_map
from rdfs.imaging.faces.boxes import MAX_FACES, Box
from rdfs.imaging.images import Pixels, to_grey

# The detector looks at a photo of at most this many pixels a side.
_SEARCHED_SIDE = 1024
# The cascade knows upright faces, give or take ten degrees.
_TILTS = (0, -15, 15, -30, 30)
_SMALLEST, _SMALLEST_SHARE = 24, 1 / 24
_AGREEING = 6


def find_faces(photo: Pixels) -> list[Box]:
    """Faces that look at the camera, also from a tilted head."""
    from skimage.data import lbp_frontal_face_cascade_filename
    from skimage.feature import Cascade

    scale = min(1, _SEARCHED_SIDE / max(photo.shape))
    grey = cv2.resize(to_grey(photo), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    if min(grey.shape) < _SMALLEST:
        return []
    cascade, faces = Cascade(lbp_frontal_face_cascade_filename()), list[np.ndarray]()
    for found in parallel_map(lambda tilt: [*_at_tilt(cascade, grey, tilt)], _TILTS):
        for face in found:
            if all(np.hypot(*(face - known)[:2]) > max(face[2], known[2]) / 2 for known in faces):
                faces.append(face)
    boxes = (
        Box.of(np.array([x - side / 2, y - side / 2, side, side]) / scale) for x, y, side in faces
    )  # type: ignore[arg-type]
    return sorted(boxes)[:MAX_FACES]


def _at_tilt(cascade: Any, grey: np.ndarray, tilt: float) -> Iterator[np.ndarray]:
    """The centre's x and y, and the side, of each face that is upright once the photo is turned."""
    height, width = grey.shape
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), tilt, 1)
    size = (np.abs(turn[:, :2]) @ (width, height)).round().astype(int)
    turn[:, 2] += (size - (width, height)) / 2
    turned = cv2.warpAffine(grey, turn, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
    smallest, largest = max(_SMALLEST, int(_SMALLEST_SHARE * min(grey.shape))), min(grey.shape)
    for face in cascade.detect_multi_scale(
        turned, 1.2, 1, (smallest,) * 2, (largest,) * 2, min_neighbor_number=_AGREEING
    ):
        side = face["width"]
        x, y = cv2.invertAffineTransform(turn) @ (face["c"] + side / 2, face["r"] + side / 2, 1)
        if side / 4 < x < width - side / 4 and side / 4 < y < height - side / 4:
            yield np.array([x, y, side])
