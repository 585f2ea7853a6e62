"""The photo detector that runs a patch detector on a grid, and takes the mean of its votes."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.classes import CLASS_NAMES, is_flagged
from rdfs.core.compute.batches import batch_size_for, concat_preallocated
from rdfs.core.compute.devices import device_of
from rdfs.core.compute.inputs import linearised, with_gradient_of
from rdfs.imaging.image_list import Images, as_batch
from rdfs.imaging.images import Pixels, to_grey
from rdfs.imaging.jpeg_quality import jpeg_quality
from rdfs.imaging.tiling import cut, evenly_spaced, grid
from rdfs.models.detector import Scorer
from rdfs.models.photo.base import Detection, Examination, Faces, PhotoDetector, Tiles, as_photo
from rdfs.models.photo.heatmap import MAX_VOTE, overlay
from rdfs.models.scoring import run_batched, score

FLAT = "flat or saturated: too little of it carries evidence"

MIN_PATCHES = 4
_MIN_TEXTURE, _MAX_SATURATION = 0.02, 0.5
# The estimate of JPEG quality is good to about this much.
QUALITY_TOLERANCE = 3
# In a heat map, patches overlap as much as this many allow.
_MAP_PATCHES, _MAP_PATCHES_AT_ONCE = 8000, 2048


class TiledDetector(PhotoDetector):
    """Cuts a photo into patches. A detector of whole images gets it as one."""

    max_votes: int | None = 4096

    def __init__(self, detector: nn.Module) -> None:
        super().__init__(detector)
        self.pools_patches = bool(self.input.patch_size)
        self.min_votes = MIN_PATCHES if self.pools_patches else 1

    def examine(self, photo: Pixels, faces: Faces = None) -> Examination:
        self.require_no_faces(faces)
        grey, patches = to_grey(photo), self._counted(photo).pixels
        logits = run_batched(self.detector, patches).cpu() if len(patches) else torch.empty(0)
        reason, mean_vote = self._why_too_few(grey, patches), math.nan
        detection = Detection("undecided", patches=len(patches), reason=reason)
        if self.output.pristine is not None and len(patches):
            votes = self.output.suspicion(logits).float()
            weights = torch.cat([self.weights(some / 255) for some in patches.split(256)])
            pooled, mean_vote = self.pool(votes, weights).item(), _mean(votes, weights).item()
            reason = self.why_undecided(grey, pooled, reason)
            verdict = "undecided" if reason else CLASS_NAMES[self.thresholds.label_of(pooled) or 0]
            flagged = is_flagged(votes).float().mean().item()
            detection = Detection(verdict, pooled, flagged, len(votes), reason)
        draw = partial(self.heatmap, photo)
        return self.examination(self.with_class(detection, logits), mean_vote, draw)

    def heatmap(self, photo: Pixels, faces: Faces = None) -> Pixels:
        self.require_no_faces(faces)
        return overlay(to_grey(photo), *self.evidence(self.as_input(photo)))

    def photo_score(self, photo: Tensor) -> Tensor:
        votes, weights = self._float_votes(photo, self.detector.suspicion)
        # A vote that is clipped keeps its gradient, or a sure photo would have none.
        return with_gradient_of(_mean(votes, weights), self.pool(votes, weights))

    def lead(
        self, photo: Tensor, wanted: int, margin: float | None = None, scorer: Scorer | None = None
    ) -> Tensor:
        votes, weights = self._float_votes(photo, scorer or self.detector.suspicion)
        sign = 2 * wanted - 1
        votes, threshold = sign * votes, sign * self.thresholds.threshold_for(wanted)
        turned = self.pool(votes, weights) - threshold
        if margin is None:
            return turned
        # Once the verdict has turned, the margin is all that counts.
        return torch.minimum(
            turned + 100 * turned.relu(), _mean(votes, weights) - threshold - margin
        )

    def weights(self, patches: Tensor) -> Tensor:
        """How much each of these float voters counts."""
        return patches.new_ones(len(patches))

    def pool(self, votes: Tensor, weights: Tensor) -> Tensor:
        """One score from those of a photo's voters. Its gradient is that of raising it."""
        # A vote at the upper limit gains nothing more, but one below the lower limit still can.
        clipped = with_gradient_of(votes.clamp(max=MAX_VOTE), votes.clamp(-MAX_VOTE, MAX_VOTE))
        return _mean(clipped, weights)

    def _float_votes(self, photo: Tensor, scorer: Scorer) -> tuple[Tensor, Tensor]:
        """The votes and weights of a float photo. One batch's graph is held at a time."""
        image, corners = self.as_float_input(photo), self._counted(as_photo(photo)).corners
        if not len(corners):
            return 0 * image.sum()[None], image.new_ones(1)
        height, width = (self.input.patch_size or side for side in image.shape[1:])
        rows, columns = image.shape[1] // height, image.shape[2] // width
        patches = image[:, : rows * height, : columns * width].reshape(
            -1, rows, height, columns, width
        )
        patches = patches.permute(1, 3, 0, 2, 4).flatten(0, 1)
        if len(corners) < len(patches):
            places = corners[:, 0] // height * columns + corners[:, 1] // width
            patches = patches[torch.from_numpy(places).to(image.device)]
        size = batch_size_for(device_of(self.detector), patches[0].numel())
        votes = torch.cat([_without_graph(scorer, batch) for batch in patches.split(size)])
        return votes, self.weights(patches)

    def can_vote(self, images: Images) -> Tensor:
        batches = images.split(256) if isinstance(images, Tensor) else images
        return concat_preallocated(map(has_evidence, batches), len(images))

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
        chosen = evenly_spaced(len(corners), self.max_votes or len(corners))
        return Tiles(corners[chosen], patches[chosen])

    def _why_too_few(self, grey: Pixels, voters: Tensor) -> str | None:
        side = self.input.min_side
        if len(self._grid(grey)) < self.min_votes:
            if self.input.patch_size:
                return f"too small: it needs {self.min_votes} patches of {side}×{side}"
            return f"too small: it needs {side}×{side} pixels"
        if self._count_evidence(voters) < self.min_votes:
            return FLAT
        return None

    def _count_evidence(self, voters: Tensor) -> int:
        return len(voters)

    def why_undecided(self, grey: Pixels, pooled: float, too_few: str | None) -> str | None:
        limits = self.thresholds
        if too_few:
            return too_few
        if (quality := jpeg_quality(grey)) < limits.lowest_jpeg_quality - QUALITY_TOLERANCE:
            return (
                f"too compressed: JPEG quality is about {quality:.0f}, "
                f"and this detector needs {limits.lowest_jpeg_quality}"
            )
        if limits.label_of(pooled) is None:
            return (
                f"weak evidence: both kinds of photo score between {limits.pristine_up_to:+.2f} "
                f"and {limits.manipulated_above:+.2f}"
            )
        return None


def _mean(votes: Tensor, weights: Tensor) -> Tensor:
    return (votes * weights).sum() / weights.sum()


def _without_graph(scorer: Scorer, patches: Tensor) -> Tensor:
    """Their scores. The gradients are taken at once, so that the network's graph can go."""
    if not (patches.requires_grad and torch.is_grad_enabled()):
        return scorer(patches).to(patches.device)
    own = patches.detach().requires_grad_()
    votes = scorer(own).to(patches.device)
    gradients = (
        torch.autograd.grad(votes.sum(), own, allow_unused=True)[0] if votes.requires_grad else None
    )
    return votes.detach() if gradients is None else linearised(votes, patches, gradients)


def has_evidence(patches: Tensor) -> Tensor:
    """Marks the uint8 patches that are neither flat nor mostly black or white."""
    levels = patches.short()
    # A rounded ramp has second differences of at most one level, so it counts as flat too.
    bends = [(levels.diff(n=2, dim=axis).abs_() > 1).sum(dim=(1, 2, 3)) for axis in (2, 3)]
    saturated = ((levels <= 1) | (levels >= 254)).sum(dim=(1, 2, 3))
    area = patches.shape[1:].numel()
    return (sum(bends) >= 2 * _MIN_TEXTURE * area) & (saturated <= _MAX_SATURATION * area)
