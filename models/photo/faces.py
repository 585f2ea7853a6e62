"""Judges a photo by the light on its faces: it is spliced if any pair of them is."""

from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from rdfs.core.classes import CLASS_NAMES, is_flagged
from rdfs.imaging.faces.boxes import Box
from rdfs.imaging.faces.illuminant import LitFaces
from rdfs.imaging.images import Pixels
from rdfs.models.photo.base import Detection, Examination, Faces, PhotoDetector, as_photo
from rdfs.models.scoring import score

_TOO_FEW = (
    "fewer than two faces; give each as --face X,Y,WIDTH,HEIGHT, list them with --faces FILE, "
    "or pass faces= in Python"
)
_PLAIN, _ODD = (255, 255, 255), (255, 0, 0)


@dataclass(frozen=True)
class FaceDetection(Detection):
    """A verdict on faces. `patches` counts the pairs, and `odd_pair` numbers the worst from 1."""

    faces: list[Box] = field(default_factory=list)
    odd_pair: tuple[int, int] | None = None

    def __str__(self) -> str:
        if self.reason:
            return f"{self.verdict} ({self.reason})"
        odd = (
            "; faces {} and {} are lit differently".format(*self.odd_pair) if self.odd_pair else ""
        )
        return f"{self.verdict} (score {self.score:+.2f}, {len(self.faces)} faces{odd})"


class FaceDetector(PhotoDetector):
    """Every pair of faces has a vote, and the most suspicious one decides."""

    reads_colour = takes_faces = True

    def examine(self, photo: Pixels, faces: Faces = None) -> Examination:
        lit = LitFaces(photo, faces)
        if lit.is_grey or len(lit.boxes) < 2:
            reason = "grey: it has no colour of light" if lit.is_grey else _TOO_FEW
            detection = FaceDetection("undecided", reason=reason, faces=lit.boxes)
        else:
            numbers, images = zip(*lit.pairs(), strict=True)
            votes = score(self.detector, torch.from_numpy(np.stack(images))[:, None])
            first, second = numbers[int(votes.argmax())]
            is_spliced = bool(is_flagged(votes.max()))
            detection = FaceDetection(
                CLASS_NAMES[is_spliced],
                votes.max().item(),
                is_flagged(votes).float().mean().item(),
                len(votes),
                faces=lit.boxes,
                odd_pair=(first + 1, second + 1) if is_spliced else None,
            )
        return self.examination(detection, detection.score, partial(_picture, lit.map, detection))

    def photo_score(self, photo: Tensor) -> Tensor:
        worst = self.examine(as_photo(photo)).mean_vote
        return photo.new_tensor(worst).nan_to_num()


def _picture(lights: Pixels, detection: FaceDetection) -> Pixels:
    """The map, brightened, with numbered boxes; those of the odd pair are red."""
    picture = np.ascontiguousarray(cv2.convertScaleAbs(lights, alpha=2), np.uint8)
    line = max(1, min(picture.shape[:2]) // 200)
    for number, box in enumerate(detection.faces, 1):
        colour = _ODD if number in (detection.odd_pair or ()) else _PLAIN
        cv2.rectangle(picture, box, colour, 2 * line)
        place = (box.x + 4 * line, box.y + 16 * line)
        cv2.putText(picture, str(number), place, cv2.FONT_HERSHEY_SIMPLEX, line / 2, colour, line)
    return picture
