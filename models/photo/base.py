"""What every photo detector offers, and what it says of a photo."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.core.classes import CLASS_NAMES, MANIPULATED
from rdfs.core.compute.inputs import as_pixels, grey_of
from rdfs.core.compute.logits import LogitModel, two_classes
from rdfs.core.errors import UsageError, require
from rdfs.imaging.image_list import Images, as_stack
from rdfs.imaging.images import Pixels, with_channels
from rdfs.models.detector import Detector, Scorer
from rdfs.models.info import PhotoThresholds
from rdfs.models.photo.heatmap import MAX_VOTE

_OUT_OF_REACH = 100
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


@dataclass(frozen=True)
class ClassDetection(Detection):
    """A verdict among many classes. With no pristine one, the verdict is the class itself."""

    likeliest: str = ""

    def __str__(self) -> str:
        if self.verdict == self.likeliest and math.isnan(self.score):
            return self.verdict
        named = f": {self.likeliest}" if self.verdict == CLASS_NAMES[MANIPULATED] else ""
        return super().__str__().replace(" (", f"{named} (", 1)


class Examination(NamedTuple):
    """A verdict, and what it rests on.

    Attributes:
        mean_vote: the score as it would be if no vote were clipped. Margins are counted in it.
        thresholds: those that held for this photo.
        draw: makes its RGB heat map.
    """

    detection: Detection
    mean_vote: float
    thresholds: PhotoThresholds
    draw: Callable[[], Pixels]

    def margin(self, wanted: int) -> float:
        """How far the mean vote lies past the threshold of the wanted verdict."""
        return (2 * wanted - 1) * (self.mean_vote - self.thresholds.threshold_for(wanted))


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
        pools_patches: whether its score is pooled from many patches of the photo's own pixels.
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
    pools_patches = False
    min_votes = 1

    def __new__(cls, detector: nn.Module | None = None) -> "PhotoDetector":
        if cls is PhotoDetector and detector is not None:
            found = _as_detector(detector)
            cls = found.kind.photo_detector_for(found.info)
        return super().__new__(cls)

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = _as_detector(detector)
        self.training = self.detector.training
        self.input, self.output = self.detector.info.input, self.detector.info.output
        self.reads_colour = self.reads_colour or self.input.channels == 3

    @property
    def thresholds(self) -> PhotoThresholds:
        return self.detector.info.photo_thresholds

    def examine(self, photo: Pixels, faces: Faces = None) -> Examination:
        """Judge a uint8 photo, H×W or H×W×3. No other code gives a verdict."""
        raise NotImplementedError

    def photo_score(self, photo: Tensor) -> Tensor:
        """The pooled score of one float C×H×W photo, with gradients if the detector has them."""
        raise NotImplementedError

    def lead(
        self, photo: Tensor, wanted: int, margin: float | None = None, scorer: Scorer | None = None
    ) -> Tensor:
        """What an attack raises: it is above zero once a float C×H×W photo has the wanted verdict.

        Args:
            margin: also asks for this `Examination.margin`.
            scorer: an attacker's stand-in for the detector.
        """
        score = scorer(self.as_float_input(photo)[None])[0] if scorer else self.photo_score(photo)
        past = (2 * wanted - 1) * (score.to(photo.device) - self.thresholds.threshold_for(wanted))
        return past - (margin or 0)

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

    def as_input(self, photo: Pixels) -> Pixels:
        """A uint8 photo with the detector's channels."""
        return with_channels(photo, self.input.channels)

    def as_float_input(self, photo: Tensor) -> Tensor:
        """The same for a float C×H×W photo, with gradients."""
        return grey_of(photo[None])[0] if self.input.channels == 1 else photo.expand(3, -1, -1)

    def examination(
        self, detection: Detection, mean_vote: float, draw: Callable[[], Pixels]
    ) -> Examination:
        return Examination(detection, mean_vote, self.thresholds, draw)

    def with_class(self, detection: Detection, logits: Tensor) -> Detection:
        """Adds the class that its voters' N×classes logits favour, where a verdict says less."""
        output = self.output
        if not len(logits) or (len(output.classes) == 2 and output.pristine is not None):
            return detection
        evidence = logits.log_softmax(dim=1).clamp(min=-MAX_VOTE).mean(dim=0)
        if detection.verdict == CLASS_NAMES[MANIPULATED] and output.pristine is not None:
            evidence[output.pristine] = -torch.inf
        name = output.classes[int(evidence.argmax())]
        if output.pristine is None and not detection.reason:
            detection = replace(detection, verdict=name)
        return ClassDetection(**vars(detection), likeliest=name)

    def require_no_faces(self, faces: object) -> None:
        require(faces is None or self.takes_faces, "face boxes are for an illuminant-knn detector")


class Towards(LogitModel):
    """A photo detector as a model for attacks. Its class 1 wins once `lead` is above zero."""

    def __init__(
        self,
        judge: PhotoDetector,
        wanted: int,
        margin: float | None = None,
        scorer: Scorer | None = None,
    ) -> None:
        super().__init__()
        self.judge, self._aim = judge, (wanted, margin, scorer)
        # An attacker who only guesses at the detector cannot know when he has done enough.
        self._lift = 0 if scorer is None else -_OUT_OF_REACH

    def enough_to_try(self, images: Tensor) -> Tensor:
        side = 2 * self.judge.input.min_side
        return images[..., :side, :side] if self.judge.pools_patches else images

    def forward(self, photos: Tensor) -> Tensor:
        leads = torch.stack([self.judge.lead(photo, *self._aim) for photo in photos])
        return two_classes(leads + self._lift)


def as_photo(photo: Tensor) -> Pixels:
    """A float C×H×W photo as a file would hold it: uint8 H×W or H×W×3."""
    return as_stack(as_pixels(photo[None]))[0]


def _as_detector(module: nn.Module) -> Detector:
    # Every kind names its photo detector, so this module must load before any kind does.
    from rdfs.models.own import wrap

    return wrap(module)
