"""What every photo detector offers, and what it says of a photo."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.core.compute.inputs import as_pixels
from rdfs.core.compute.logits import LogitModel, two_classes
from rdfs.core.errors import UsageError, require
from rdfs.imaging.image_list import Images
from rdfs.imaging.images import Pixels
from rdfs.models.detector import Detector
from rdfs.models.info import PhotoThresholds

# Face boxes, each as x, y, width and height; or `None` if they are not known.
Faces = Sequence[Sequence[float] | str] | None


@dataclass(frozen=True)
class Detection:
    """The verdict on a photo.

    Attributes:
        score: the pooled suspicion of the `patches` that voted.
        flagged: the share of those that were above zero.
        reason: why the verdict is `undecided`.
    """

    verdict: str
    score: float = math.nan
    flagged: float = math.nan
    patches: int = 0
    reason: str | None = None

    def __str__(self) -> str:
        votes = f"score {self.score:+.2f}"
        if self.patches > 1:
            votes += f", {self.flagged:.0%} of {self.patches} patches flagged"
        details = filter(None, (self.reason, votes if self.patches else None))
        return f"{self.verdict} ({'; '.join(details)})"


class Examination(NamedTuple):
    """A verdict, the scores that it rests on, and a function that draws its RGB heat map."""

    detection: Detection
    votes: Tensor
    draw: Callable[[], Pixels]


class Tiles(NamedTuple):
    """Parts of a photo: their N×2 top left corners, and their uint8 N×C×H×W pixels."""

    corners: np.ndarray
    pixels: Tensor


class PhotoDetector(LogitModel):
    """A module that turns a whole photo into evidence, and pools that into one score.

    Verdicts, heat maps, calibration and attacks on photos all go through it. Called as a model, it
    maps float N×C×H×W photos of any size to N×2 logits, whose difference is the score that
    `rdfs.detect` reports. `PhotoDetector(detector)` gives the subclass that suits the detector.

    Args:
        detector: any detector, or a module of your own.

    Attributes:
        reads_colour: whether it needs a photo's colours.
        takes_faces: whether it uses face boxes.
        has_thresholds: whether calibration sets the scores between which it is undecided.
        min_votes: the fewest voters on which it gives a verdict.

    Example:
        >>> judge = PhotoDetector(rdfs.load("median"))
        >>> photo = torch.rand(1, 3, 200, 300, requires_grad=True)
        >>> judge(photo).diff().backward()
        >>> bool(photo.grad.any())
        True
    """

    reads_colour = False
    takes_faces = False
    has_thresholds = True
    min_votes = 1

    def __new__(cls, detector: nn.Module | None = None) -> "PhotoDetector":
        if cls is PhotoDetector and detector is not None:
            cls = _as_detector(detector).kind.photo_detector
        return super().__new__(cls)

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = _as_detector(detector)
        self.training = self.detector.training

    @property
    def thresholds(self) -> PhotoThresholds:
        return self.detector.info.photo_thresholds

    def examine(self, photo: Pixels, faces: Faces = None) -> Examination:
        """Judge a uint8 photo, H×W or H×W×3. No other code gives a verdict."""
        raise NotImplementedError

    def photo_score(self, photo: Tensor) -> Tensor:
        """The pooled score of one float C×H×W photo, with gradients if the detector has them."""
        raise NotImplementedError

    def pool(self, votes: Tensor) -> Tensor:
        """One score from those of a photo's voters."""
        raise NotImplementedError

    def heatmap(self, photo: Pixels, faces: Faces = None) -> Pixels:
        """The picture alone, for which a subclass may skip the verdict."""
        return self.examine(photo, faces).draw()

    def can_vote(self, images: Images) -> Tensor:
        """Marks those of the detector's uint8 inputs that carry evidence."""
        return torch.ones(len(images), dtype=torch.bool)

    def voters(self, photo: Pixels) -> Tiles:
        """The parts of the photo's own pixels that have a vote, which an attack must change."""
        raise UsageError("this detector does not judge the photo's own pixels")

    def forward(self, photos: Tensor) -> Tensor:
        require(
            photos.ndim == 4 and photos.shape[1] in (1, 3) and photos.is_floating_point(),
            f"photos are float N×1×H×W or N×3×H×W, not {photos.dtype} {tuple(photos.shape)}",
        )
        return two_classes(torch.stack([self.photo_score(photo) for photo in photos]))

    def require_no_faces(self, faces: object) -> None:
        require(faces is None or self.takes_faces, "face boxes are for an illuminant-knn detector")


def as_photo(photo: Tensor) -> Pixels:
    """A float C×H×W photo as a file would hold it: uint8 H×W or H×W×3."""
    return as_pixels(photo[None])[0].permute(1, 2, 0).squeeze(2).contiguous().cpu().numpy()


def _as_detector(module: nn.Module) -> Detector:
    # Every kind names its photo detector, so this module must load before any kind does.
    from rdfs.models.own import wrap

    return wrap(module)
