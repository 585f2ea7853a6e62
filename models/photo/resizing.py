"""The photo detector that shows a network the whole photo, as one sample."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from rdfs.core.classes import CLASS_NAMES, is_flagged
from rdfs.imaging.image_list import as_batch
from rdfs.imaging.images import Pixels, resized, to_grey
from rdfs.models.photo.base import Detection, Examination, Faces, PhotoDetector, Tiles
from rdfs.models.photo.heatmap import MAX_VOTE, overlay
from rdfs.models.scoring import run_batched


class ResizingDetector(PhotoDetector):
    """The verdict is the network's own, after its preprocessing. It has no "undecided"."""

    def examine(self, photo: Pixels, faces: Faces = None) -> Examination:
        self.require_no_faces(faces)
        logits = run_batched(self.detector, self._sample(photo)).cpu()
        detection, votes = Detection("undecided", patches=1), torch.empty(0)
        if self.output.pristine is not None:
            votes = self.output.suspicion(logits).float()
            flagged = bool(is_flagged(votes))
            detection = Detection(CLASS_NAMES[flagged], votes.item(), float(flagged), patches=1)
        draw = partial(self._draw, photo, votes)
        return self.examination(self.with_class(detection, logits), detection.score, draw)

    def photo_score(self, photo: Tensor) -> Tensor:
        return self.detector.suspicion(self.as_float_input(photo)[None])[0].to(photo.device)

    def voters(self, photo: Pixels) -> Tiles:
        return Tiles(np.zeros((1, 2), np.int64), as_batch(self.as_input(photo)[None]))

    def _sample(self, photo: Pixels) -> Tensor:
        """Shrunk while it is 8 bits, which gives the same in far less memory."""
        image, size = self.as_input(photo), self.input.size
        return as_batch((resized(image, size) if size else image)[None])

    def _draw(self, photo: Pixels, votes: Tensor) -> Pixels:
        """The network says nothing of places, so the whole photo gets one tint."""
        self.output.require_pristine("a heat map")
        vote = votes.clamp(-MAX_VOTE, MAX_VOTE).item()
        return overlay(to_grey(photo), np.full(photo.shape[:2], vote, np.float32), 1)
