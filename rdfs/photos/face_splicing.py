"""Judges a photo by the light on its faces: it is spliced if any pair of them is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import cv2
import numpy as np
import torch

from rdfs.errors import require
from rdfs.imaging.boxes import MOST_FACES, Box
from rdfs.imaging.faces import find_faces
from rdfs.imaging.images import Pixels
from rdfs.models import Detector
from rdfs.models.classical.face_pairs import pair_image
from rdfs.models.classical.illuminant import illuminant_map
from rdfs.photos.verdict import CLASS_NAMES, Detection
from rdfs.scoring import score

_PLAIN, _ODD = (255, 255, 255), (255, 0, 0)


@dataclass(frozen=True)
class FaceDetection(Detection):
    """`patches` counts the pairs. `odd_pair` numbers, from 1, the two faces that agree least."""

    faces: list[Box] = field(default_factory=list)
    odd_pair: tuple[int, int] | None = None

    def __str__(self) -> str:
        if self.reason:
            return f"{self.verdict} ({self.reason})"
        odd = (
            "; faces {} and {} are lit differently".format(*self.odd_pair) if self.odd_pair else ""
        )
        return f"{self.verdict} (score {self.score:+.2f}, {len(self.faces)} faces{odd})"


class LitFaces:
    """A photo's illuminant map and face boxes. Without boxes, a face detector looks for them."""

    def __init__(self, photo: Pixels, faces: Sequence[Box | Sequence[float] | str] | None) -> None:
        require(photo.dtype == np.uint8, "a photo is a file, or uint8 H×W×3")
        require(len(faces or ()) <= MOST_FACES, f"a photo may have at most {MOST_FACES} faces")
        self.is_grey = photo.ndim == 2 or not np.ptp(photo, axis=2).any()
        self.boxes = find_faces(photo) if faces is None else [Box.of(each) for each in faces]
        self.map = illuminant_map(np.dstack([photo] * 3) if photo.ndim == 2 else photo)

    def pairs(self) -> Iterator[tuple[tuple[int, int], Pixels]]:
        crops = [box.crop(self.map) for box in self.boxes]
        for first, second in combinations(range(len(crops)), 2):
            yield (first, second), pair_image(crops[first], crops[second])

    def judged(self, detector: Detector) -> FaceDetection:
        if self.is_grey or len(self.boxes) < 2:
            reason = "grey: it has no colour of light" if self.is_grey else "fewer than two faces"
            return FaceDetection("undecided", reason=reason, faces=self.boxes)
        numbers, images = zip(*self.pairs(), strict=True)
        scores = score(detector, torch.from_numpy(np.stack(images))[:, None])
        highest, (first, second) = scores.max().item(), numbers[int(scores.argmax())]
        label = int(highest > 0)
        return FaceDetection(
            CLASS_NAMES[label],
            highest,
            (scores > 0).float().mean().item(),
            len(scores),
            faces=self.boxes,
            odd_pair=(first + 1, second + 1) if label else None,
        )

    def picture(self, detection: FaceDetection) -> Pixels:
        """The map, brightened, with numbered boxes; those of the odd pair are red."""
        picture = np.ascontiguousarray(cv2.convertScaleAbs(self.map, alpha=2), np.uint8)
        line = max(1, min(picture.shape[:2]) // 200)
        for number, box in enumerate(self.boxes, 1):
            colour = _ODD if number in (detection.odd_pair or ()) else _PLAIN
            cv2.rectangle(picture, box, colour, 2 * line)
            place = (box.x + 4 * line, box.y + 16 * line)
            cv2.putText(
                picture, str(number), place, cv2.FONT_HERSHEY_SIMPLEX, line / 2, colour, line
            )
        return picture
