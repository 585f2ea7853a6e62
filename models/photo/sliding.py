"""The photo detector behind `rdfs inspect`: one pass, for one operation or several."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.classes import CLASS_NAMES, MANIPULATED, PRISTINE, is_flagged
from rdfs.core.compute.devices import device_of
from rdfs.core.compute.inputs import linearised, with_gradient_of
from rdfs.core.errors import require
from rdfs.imaging.faces.boxes import Box
from rdfs.imaging.images import Pixels, to_grey
from rdfs.models.detector import Scorer, with_features
from rdfs.models.info import PhotoThresholds
from rdfs.models.photo import scanning
from rdfs.models.photo.base import Detection, Examination, Faces, as_photo
from rdfs.models.photo.findings import (
    Finding,
    Outcome,
    Storage,
    check,
    in_words,
    pooled,
    regions_in,
)
from rdfs.models.photo.heatmap import MAX_VOTE, overlay
from rdfs.models.photo.tiled import TiledDetector

# These soften a photo too, so beside them a blur can be neither named nor ruled out.
_LOOK_LIKE_BLUR = ("resize", "median")
# An attack aims each window so far past the threshold, which leaves room for the hardest ones.
_ROOM = 1.5


@dataclass(frozen=True)
class OperationDetection(Detection):
    """A verdict on named operations. `boxes` are the edited regions, if it was edited in part."""

    operations: list[str] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    detail: str | None = None

    def __str__(self) -> str:
        if self.verdict == CLASS_NAMES[PRISTINE]:
            sought = " or ".join(map(in_words, self.operations))
            return f"no trace of {sought} (score {self.score:+.2f})"
        return f"{self.verdict}: {self.detail}" if self.detail else super().__str__()


class Survey(NamedTuple):
    """Each operation's map of votes, and what was made of it."""

    photo: Storage
    votes: dict[str, np.ndarray]
    outcomes: dict[str, Outcome]

    @property
    def findings(self) -> list[Finding]:
        return [finding for outcome in self.outcomes.values() for finding in outcome.findings]

    @property
    def unchecked(self) -> dict[str, str]:
        return {name: o.unchecked for name, o in self.outcomes.items() if o.unchecked}


class SlidingDetector(TiledDetector):
    """Judges overlapping windows, finds regions among them, and looks for a period of resizing."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__(detector)
        self.operations = self.detector.info.operations
        require(
            len(self.operations) == len(self.output.classes) - 1
            and (self.output.pristine, self.input.channels) == (PRISTINE, 1),
            "the detector's metadata is damaged: its operations do not fit its classes",
        )

    def survey(self, photo: Pixels) -> Survey:
        stored = Storage(to_grey(photo))
        maps = scanning.scan(with_features(self.detector), stored.grey)
        votes = dict(zip(self.operations, maps, strict=True))
        outcomes = {name: check(name, votes[name], stored, self.operations[name]) for name in votes}
        return Survey(stored, votes, without_look_alikes(outcomes))

    def examine(self, photo: Pixels, faces: Faces = None) -> Examination:
        self.require_no_faces(faces)
        survey = self.survey(photo)
        findings, votes = survey.findings, np.fmax.reduce([*survey.votes.values()])
        cast = votes[np.isfinite(votes)]
        reason = None if findings else next(iter(survey.unchecked.values()), None)
        detection = OperationDetection(
            "undecided" if reason else CLASS_NAMES[MANIPULATED if findings else PRISTINE],
            pooled(votes),
            float(is_flagged(cast).mean()) if len(cast) else math.nan,
            len(cast),
            reason,
            [*dict.fromkeys(finding.operation for finding in findings)] or [*self.operations],
            [finding.box for finding in findings if finding.box],
            "; ".join(map(str, findings)) or None,
        )
        mean_vote = float(cast.mean()) if len(cast) else math.nan
        draw = partial(_drawn, survey.photo.grey, votes, detection.boxes)
        return Examination(detection, mean_vote, self._thresholds_for(survey.photo), draw)

    def heatmap(self, photo: Pixels, faces: Faces = None) -> Pixels:
        return self.examine(photo, faces).draw()

    def photo_score(self, photo: Tensor) -> Tensor:
        votes, mean = self._mean_of(lambda votes: votes, photo, to_grey(as_photo(photo)))
        return with_gradient_of(mean, mean.new_tensor(pooled(np.fmax.reduce(votes))).nan_to_num())

    def lead(
        self, photo: Tensor, wanted: int, margin: float | None = None, scorer: Scorer | None = None
    ) -> Tensor:
        """From the windows' squared shortfall, so those that could make a region count most."""
        if scorer:
            return super().lead(photo, wanted, margin, scorer)
        stored, sign = Storage(to_grey(as_photo(photo))), 2 * wanted - 1
        aim = sign * self._thresholds_for(stored).threshold_for(wanted) + (margin or 0) + _ROOM
        votes, shortfall = self._mean_of(
            lambda votes: functional.softplus(aim - sign * votes).square(), photo, stored.grey
        )
        lead = math.log(_ROOM) - (shortfall + 1e-30).log() / 2
        bounds = self.operations.values()
        if wanted == PRISTINE and any(map(regions_in, votes, [stored] * len(votes), bounds)):
            return with_gradient_of(lead, lead.clamp(max=-0.1))
        return lead

    def _mean_of(self, term: Scorer, photo: Tensor, grey: Pixels) -> tuple[np.ndarray, Tensor]:
        """The votes as `scan` gives them, and the mean of a term of each window's highest.

        Each tile's gradient is taken at once, so that only one graph is held at a time.
        """
        detector, device = with_features(self.detector), device_of(self.detector)
        image = self.as_float_input(photo)
        votes = torch.zeros(
            *scanning.window_counts(grey.shape), len(self.operations), device=device
        )
        if not votes.numel():
            return votes.permute(2, 0, 1).cpu().numpy(), 0 * image.sum()
        voting = scanning.voting_windows(grey)
        weights = torch.from_numpy(voting / max(1, voting.sum())).float().to(device)
        pixels, needs_gradient = (
            image[0].detach().to(device),
            image.requires_grad and torch.is_grad_enabled(),
        )
        mean, gradient = votes.new_zeros(()), torch.zeros_like(pixels)
        for windows, area in scanning.tiles(grey.shape, scanning.tile_side(device)):
            tile = pixels[area].clone().requires_grad_(needs_gradient)
            found = scanning.window_votes(detector, tile)
            share = (weights[windows] * term(found.amax(dim=2))).sum()
            if needs_gradient:
                gradient[area] += torch.autograd.grad(share, tile)[0]
            votes[windows], mean = found.detach(), mean + share.detach()
        mean = linearised(mean[None].to(photo.device), image, gradient[None].to(photo.device))[0]
        return np.where(voting, votes.permute(2, 0, 1).cpu().numpy(), np.nan), mean

    def _thresholds_for(self, photo: Storage) -> PhotoThresholds:
        """The strictest of its operations', for the way in which this photo was stored."""
        bounds = [photo.bounds_among(each) or each[0] for each in self.operations.values()]
        clear = [b.clear_up_to for b in bounds if b.clear_up_to is not None]
        return PhotoThresholds(
            min(clear, default=self.thresholds.pristine_up_to), max(b.found_above for b in bounds)
        )


def without_look_alikes(outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    blur = outcomes.get("blur")
    causes = [f for name in _LOOK_LIKE_BLUR if name in outcomes for f in outcomes[name].findings]
    if not blur or not blur.findings or not causes:
        return outcomes
    left = [found for found in blur.findings if not any(_explains(c, found) for c in causes)]
    reason = f"{in_words(causes[0].operation)} softens a photo too, and would hide it"
    return outcomes | {"blur": Outcome(left, None if left else reason)}


def _explains(cause: Finding, blur: Finding) -> bool:
    if cause.box is None or blur.box is None:
        return cause.box is None
    x, y = blur.box.x + blur.box.width // 2, blur.box.y + blur.box.height // 2
    return 0 <= x - cause.box.x < cause.box.width and 0 <= y - cause.box.y < cause.box.height


def _drawn(grey: Pixels, votes: np.ndarray, boxes: list[Box]) -> Pixels:
    picture = overlay(grey, cells_of(votes, grey.shape), scanning.STEP)
    for box in boxes:
        cv2.rectangle(picture, box, (255, 255, 0), max(2, min(grey.shape) // 300))
    return picture


def cells_of(votes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each square of 32 pixels, the mean of the clipped votes of the windows that cover it."""
    rows, columns = (math.ceil(side / scanning.STEP) for side in shape[:2])
    if not votes.size:
        return np.full((rows, columns), np.nan, np.float32)
    extra = ((1, rows - votes.shape[0]), (1, columns - votes.shape[1]))
    padded = np.pad(np.nan_to_num(votes).clip(-MAX_VOTE, MAX_VOTE), extra, "edge")
    return (padded[1:, 1:] + padded[1:, :-1] + padded[:-1, 1:] + padded[:-1, :-1]) / 4
