"""Turns one operation's votes on a photo into findings, or into the reason why it is unchecked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from rdfs.imaging.faces.boxes import Box
from rdfs.imaging.images import Pixels
from rdfs.imaging.jpeg_grid import has_lost_its_grid, jpeg_grid
from rdfs.imaging.jpeg_quality import jpeg_quality
from rdfs.imaging.resampling import Resampling, find_resampling
from rdfs.models.info import Bounds
from rdfs.models.photo.heatmap import MAX_VOTE
from rdfs.models.photo.regions import Region, find_regions
from rdfs.models.photo.scanning import STEP, window_counts, window_means
from rdfs.models.photo.tiled import FLAT

IN_WORDS = {
    "median": "median filtering",
    "blur": "blurring",
    "awgn": "added noise",
    "clahe": "CLAHE",
    "resize": "resizing",
}
MIN_SIDE = 128
_MIN_WINDOWS = 9
# A region that has this share of the voting windows is the whole photo.
_WHOLE = 0.75
# Chance gives periods up to this strength. One of the second is strong enough to name a factor.
_CHANCE_PERIOD, _TELLING_PERIOD, _PERIOD_WEIGHT = 6.0, 10.0, 1.4
# The mean step between squares of 2×2 pixels, in levels, below which a window is sky or background.
_MIN_TEXTURE = 1.5


@dataclass(frozen=True)
class Finding:
    """A trace of one operation.

    Attributes:
        operation: its name as a task, such as `median`.
        box: its x, y, width and height; or `None` for the whole photo.
        detail: the evidence, in words.
        region: with a box, the area itself. Its `mask(photo.shape)` is an image.
    """

    operation: str
    box: Box | None
    detail: str
    region: Region | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        place = "the whole photo"
        if self.box:
            place = "{2}×{3} pixels at x={0}, y={1}".format(*self.box)
        return f"{in_words(self.operation)} in {place} ({self.detail})"


def in_words(operation: str) -> str:
    return IN_WORDS.get(operation, operation)


@dataclass(frozen=True)
class Outcome:
    """What one operation's check came to. With no findings, `unchecked` may say why."""

    findings: Sequence[Finding] = ()
    unchecked: str | None = None


class Storage:
    """How a photo was last stored, and its other marks, each worked out when first asked for."""

    def __init__(self, grey: Pixels) -> None:
        self.grey = grey

    @cached_property
    def grid(self) -> tuple[int, int] | None:
        return jpeg_grid(self.grey)

    @cached_property
    def quality(self) -> float | None:
        """Its JPEG quality; `None` if it has been edited since, or never was a JPEG."""
        top, left = self.grid or (0, 0)
        quality = jpeg_quality(self.grey[top:, left:])
        # Clipped colours can hide the grid, but not steps as coarse as these.
        return quality if self.grid or quality < 60 else None

    @cached_property
    def resampling(self) -> Resampling:
        return find_resampling(self.grey)

    @cached_property
    def is_textured(self) -> np.ndarray:
        """Marks the windows that have detail beyond noise and gradients."""
        rows, columns = (STEP // 2 * (count + 1) for count in window_counts(self.grey.shape))
        half = cv2.resize(
            self.grey[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA
        )
        steps = [cv2.absdiff(half, np.roll(half, 1, axis)).astype(np.float32) for axis in (0, 1)]
        return window_means(steps[0] + steps[1], STEP // 2) / 2 >= _MIN_TEXTURE

    def bounds_among(self, bounds: Sequence[Bounds]) -> Bounds | None:
        """Those that hold for this photo, if any do."""
        if self.quality is None:
            return bounds[0]
        return next((b for b in bounds[1:] if self.quality >= (b.lowest_quality or 0)), None)

    def was_changed_since_jpeg(self, box: Box) -> bool:
        top, left = (
            start + (first - start) % 8
            for start, first in zip((box.y, box.x), self.grid or (0, 0), strict=True)
        )
        return has_lost_its_grid(self.grey[top : box.y + box.height, left : box.x + box.width])


def pooled(votes: np.ndarray) -> float:
    """A photo's score: the mean of its clipped votes."""
    cast = votes[np.isfinite(votes)]
    return float(cast.clip(-MAX_VOTE, MAX_VOTE).mean()) if len(cast) else math.nan


def with_period(score: float, strength: float) -> float:
    """The score of resizing. The network sees enlargement best, and the period sees any factor."""
    return score + _PERIOD_WEIGHT * math.log(max(1, strength / _CHANCE_PERIOD))


def check(operation: str, votes: np.ndarray, photo: Storage, bounds: Sequence[Bounds]) -> Outcome:
    """Judge one operation, from its rows×columns of votes."""
    if min(photo.grey.shape) < MIN_SIDE:
        return Outcome(unchecked=f"too small: it needs {MIN_SIDE}×{MIN_SIDE} pixels")
    if np.isfinite(votes).sum() < _MIN_WINDOWS:
        return Outcome(unchecked=FLAT)
    compressed = f"too compressed: JPEG quality is about {photo.quality or 0:.0f}"
    if not (limits := photo.bounds_among(bounds)):
        return Outcome(unchecked=f"{compressed}, and {bounds[-1].lowest_quality} is needed")
    score, is_proven, detail = pooled(votes), True, ""
    if limits.least_period is not None:
        score = with_period(score, photo.resampling.strength)
        is_proven = photo.resampling.strength >= limits.least_period
        detail = _period_in_words(photo.resampling)
    regions = regions_in(votes, photo, bounds)
    largest = max((region.cells.sum() for region in regions), default=0)
    is_everywhere = largest >= _WHOLE * np.isfinite(votes).sum()
    # A high score may come from one large region, beside windows that are surely untouched.
    is_partial = bool(regions) and np.nanquantile(votes, 0.1) < -MAX_VOTE / 2
    if (score > limits.found_above or is_everywhere) and not is_partial:
        if not is_proven:
            return Outcome(unchecked="it looks enlarged, but a camera's digital zoom does that too")
        return Outcome([Finding(operation, None, f"score {score:+.1f}{detail}")])
    if regions:
        return Outcome([Finding(operation, r.box, f"score {r.vote:+.1f}", r) for r in regions])
    if limits.clear_up_to is None:
        return Outcome(unchecked=f"{compressed}, which hides faint {in_words(operation)}")
    if score > limits.clear_up_to:
        return Outcome(unchecked=f"weak evidence: both kinds of photo can score {score:+.1f}")
    return Outcome()


def regions_in(votes: np.ndarray, photo: Storage, bounds: Sequence[Bounds]) -> list[Region]:
    """Sky and background can look edited, so a region needs texture, or to have lost the grid."""
    limits, shape = photo.bounds_among(bounds), photo.grey.shape
    if limits and limits.changed_above is not None:
        found = find_regions(votes, limits.changed_above, shape)
        if changed := [region for region in found if photo.was_changed_since_jpeg(region.box)]:
            return changed
    if not limits or limits.region_above is None or not (votes > limits.region_above).any():
        return []
    return find_regions(np.where(photo.is_textured, votes, 0), limits.region_above, shape)


def _period_in_words(resampling: Resampling) -> str:
    if resampling.strength < _TELLING_PERIOD:
        return "; it looks enlarged, but no period tells the factor"
    factors = " or ".join(f"{factor:g}" for factor in resampling.factors)
    return f"; a period of strength {resampling.strength:.0f}, as from scaling by {factors}"
