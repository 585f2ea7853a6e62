"""The photo detector that runs a patch detector on a grid, and takes the mean of its votes."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from rdfs.core.classes import CLASS_NAMES, is_flagged
from rdfs.core.compute.batches import batch_size_for, concat_preallocated
from rdfs.core.compute.devices import device_of
from rdfs.core.compute.inputs import with_gradient_of
from rdfs.imaging.image_list import Images, as_batch
from rdfs.imaging.images import Pixels, to_grey
from rdfs.imaging.jpeg_quality import jpeg_quality
from rdfs.imaging.tiling import cut, evenly_spaced, grid
from rdfs.models.photo.base import Detection, Examination, Faces, PhotoDetector, Tiles, as_photo
from rdfs.models.photo.heatmap import MAX_VOTE, overlay
from rdfs.models.scoring import run_batched, score

_MIN_PATCHES, _MAX_VOTES = 4, 1024
_MIN_TEXTURE, _MAX_SATURATION = 0.02, 0.5
# The estimate of JPEG quality is good to about this much.
_QUALITY_TOLERANCE = 3
# In a heat map, patches overlap as much as this many allow.
_MAP_PATCHES, _MAP_PATCHES_AT_ONCE = 8000, 2048


class TiledDetector(PhotoDetector):
    """Cuts a photo into patches. A detector of whole images gets it as one."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__(detector)
        self.min_votes = _MIN_PATCHES if self.input.patch_size else 1

    def examine(self, photo: Pixels, faces: Faces = None) -> Examination:
        self.require_no_faces(faces)
        grey, patches = to_grey(photo), self._counted(photo).pixels
        logits = run_batched(self.detector, patches).cpu() if len(patches) else torch.empty(0)
        if self.output.pristine is None:
            reason = self._why_too_few(grey, len(patches))
            detection = Detection("undecided", patches=len(patches), reason=reason)
            draw = partial(self.heatmap, photo)
            return Examination(self.with_class(detection, logits), torch.empty(0), draw)
        votes = self.output.suspicion(logits).float() if len(logits) else logits
        detection = Detection("undecided", reason=self._why_undecided(grey, votes))
        if len(votes):
            pooled, flagged = self.pool(votes).item(), is_flagged(votes).float().mean().item()
            label = None if detection.reason else self.thresholds.label_of(pooled)
            verdict = "undecided" if label is None else CLASS_NAMES[label]
            detection = Detection(verdict, pooled, flagged, len(votes), detection.reason)
        return Examination(self.with_class(detection, logits), votes, partial(self.heatmap, photo))

    def heatmap(self, photo: Pixels, faces: Faces = None) -> Pixels:
        self.require_no_faces(faces)
        return overlay(to_grey(photo), *self.evidence(self.as_input(photo)))

    def photo_score(self, photo: Tensor) -> Tensor:
        image = self.as_float_input(photo)
        corners, patches = self._counted(as_photo(photo))
        if not len(corners):
            return 0 * image.sum()
        height, width = patches.shape[2:]
        rows, columns = torch.from_numpy(corners // (height, width)).to(image.device).T
        windows = image.unfold(1, height, height).unfold(2, width, width)
        tiles = windows[:, rows, columns].transpose(0, 1)
        batches = tiles.split(batch_size_for(device_of(self.detector), tiles[0].numel()))
        suspicion = self.detector.suspicion
        if len(batches) > 1 and tiles.requires_grad:
            # Each batch is run again for its gradient, so that only one graph is held at a time.
            suspicion = partial(checkpoint, suspicion, use_reentrant=False)
        return self.pool(torch.cat([suspicion(batch) for batch in batches])).to(photo.device)

    def pool(self, votes: Tensor) -> Tensor:
        # A vote that is clipped keeps its gradient, or a sure photo would have none.
        return with_gradient_of(votes, votes.clamp(-MAX_VOTE, MAX_VOTE)).mean()

    def can_vote(self, images: Images) -> Tensor:
        batches = images.split(256) if isinstance(images, Tensor) else images
        return concat_preallocated(map(_has_evidence, batches), len(images))

    def voters(self, photo: Pixels) -> Tiles:
        image = self.as_input(photo)
        corners, size = self._grid(image), self.input.patch_size
        height, width = (size, size) if size else image.shape[:2]
        patches = as_batch(cut(image, corners, height, width))
        voting = self.can_vote(patches)
        return Tiles(corners[voting.numpy()], patches[voting])

    def evidence(self, image: Pixels) -> tuple[np.ndarray, int]:
        """The mean vote on each square cell, NaN where no patch votes; and a cell's side."""
        size, extent = self.input.min_side, np.array(image.shape[:2])
        overlap = next((n for n in (4, 2) if extent.prod() * n**2 <= _MAP_PATCHES * size**2), 1)
        side = size // overlap
        shape = np.ceil(extent / side).astype(int)
        if extent.min() < size:
            return np.full(shape, np.nan, np.float32), side
        places = np.indices(shape - overlap + 1)
        # The last row and column are pulled in to end at the border.
        corners = np.minimum(places.reshape(2, -1).T * side, extent - size)
        votes, has_voted = torch.zeros(2, len(corners))
        for start in range(0, len(corners), _MAP_PATCHES_AT_ONCE):
            some = corners[start : start + _MAP_PATCHES_AT_ONCE]
            patches = as_batch(cut(image, some, size, size))
            rows = self.can_vote(patches).nonzero()[:, 0]
            if len(rows):
                votes[start + rows] = score(self.detector, patches[rows]).clamp(-MAX_VOTE, MAX_VOTE)
                has_voted[start + rows] = 1
        # Each patch's vote is added to all the cells that it covers.
        by_place = torch.stack([votes, has_voted]).view(2, 1, *places.shape[1:])
        totals, counts = functional.conv_transpose2d(by_place, torch.ones(1, 1, overlap, overlap))
        return (totals / counts)[0].numpy(), side

    def _grid(self, image: Pixels) -> np.ndarray:
        corners = grid(image.shape, self.input.min_side)
        return corners if self.input.patch_size else corners[:1]

    def _counted(self, image: Pixels) -> Tiles:
        """The voters whose scores are taken: all, or an even sample of a large photo's."""
        corners, patches = self.voters(image)
        chosen = evenly_spaced(len(corners), _MAX_VOTES)
        return Tiles(corners[chosen], patches[chosen])

    def _why_too_few(self, grey: Pixels, voters: int) -> str | None:
        side = self.input.min_side
        if len(self._grid(grey)) < self.min_votes:
            if self.input.patch_size:
                return f"too small: it needs {self.min_votes} patches of {side}×{side}"
            return f"too small: it needs {side}×{side} pixels"
        if voters < self.min_votes:
            return "flat or saturated: too little of it carries evidence"
        return None

    def _why_undecided(self, grey: Pixels, votes: Tensor) -> str | None:
        limits = self.thresholds
        if reason := self._why_too_few(grey, len(votes)):
            return reason
        if (quality := jpeg_quality(grey)) < limits.lowest_jpeg_quality - _QUALITY_TOLERANCE:
            return (
                f"too compressed: JPEG quality is about {quality:.0f}, "
                f"and this detector needs {limits.lowest_jpeg_quality}"
            )
        if limits.label_of(self.pool(votes).item()) is None:
            return (
                f"weak evidence: both kinds of photo score between {limits.pristine_up_to:+.2f} "
                f"and {limits.manipulated_above:+.2f}"
            )
        return None


def _has_evidence(patches: Tensor) -> Tensor:
    """Marks the uint8 patches that are neither flat nor mostly black or white."""
    levels = patches.short()
    # A rounded ramp has second differences of at most one level, so it counts as flat too.
    bends = [(levels.diff(n=2, dim=axis).abs_() > 1).sum(dim=(1, 2, 3)) for axis in (2, 3)]
    saturated = ((levels <= 1) | (levels >= 254)).sum(dim=(1, 2, 3))
    area = patches.shape[1:].numel()
    return (sum(bends) >= 2 * _MIN_TEXTURE * area) & (saturated <= _MAX_SATURATION * area)
