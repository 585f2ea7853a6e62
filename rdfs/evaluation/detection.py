"""A verdict on a whole photo, or an honest "undecided"; and its heat map."""

import os
from weakref import WeakSet

from torch import nn

from rdfs import checkpoints
from rdfs.core.disk.files import PathLike
from rdfs.core.progress import log
from rdfs.imaging.depth import UnknownDepthError
from rdfs.imaging.images import Pixels, checked_photo, read_image
from rdfs.models.detector import Detector
from rdfs.models.photo.base import Detection, Faces, PhotoDetector

_warned: WeakSet[Detector] = WeakSet()


def detect(detector: nn.Module, image: PathLike | Pixels, faces: Faces = None) -> Detection:
    """Judge a whole photo.

    Args:
        detector: any detector, or a module of your own.
        image: a file, or uint8 pixels as H×W or H×W×3.
        faces: for a detector of faces, each one's x, y, width and height, if they are known.

    Returns:
        The verdict, which is `pristine`, `manipulated` or `undecided`, with its score.

    Example:
        >>> detect(rdfs.load("median"), skimage.data.coffee()).verdict
        'pristine'
    """
    judge = PhotoDetector(detector)
    warn_if_for_experiments(judge.detector)
    try:
        return judge.examine(_pixels_for(judge, image), faces).detection
    except UnknownDepthError as error:
        return Detection("undecided", reason=error.reason)


def heatmap(detector: nn.Module, image: PathLike | Pixels, faces: Faces = None) -> Pixels:
    """Draw where in a photo the traces lie.

    Args:
        detector, image, faces: as in `detect`.

    Returns:
        The photo as uint8 RGB: red where it looks manipulated, blue where pristine, and grey where
        flat. A detector of faces shows the illuminant map, the boxes, and the odd pair in red.
    """
    judge = PhotoDetector(detector)
    return judge.heatmap(_pixels_for(judge, image), faces)


def warn_if_for_experiments(detector: Detector) -> None:
    """Says once that a pretrained network of one source is not made for other photos."""
    info, source = detector.info, detector.info.data.get("name", "+")
    if "+" in source or detector in _warned:
        return
    _warned.add(detector)
    if info.seen_images and checkpoints.signatures().keys() >= {*info.seen_images}:
        log.warning(
            "this detector is for experiments: it was trained on one source (%s) at one strength, "
            "and can misjudge other photos; for those, use rdfs inspect",
            source,
        )


def _pixels_for(judge: PhotoDetector, image: PathLike | Pixels) -> Pixels:
    if isinstance(image, str | os.PathLike):
        return read_image(image, colour=judge.reads_colour)
    return checked_photo(image)
