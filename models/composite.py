"""Detectors that hold others: ensembles, a guard in front, and keyed switching."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from rdfs.compute.devices import device_of, exact_evaluation
from rdfs.compute.layout import in_any_layout
from rdfs.compute.logits import call, scores_of
from rdfs.errors import ModelError, require
from rdfs.imaging.tiling import WHOLE, least_side
from rdfs.keys import Key, holds_secret
from rdfs.models.classical.family import FeatureLayer, grey_levels
from rdfs.models.classical.learner import FittedHead
from rdfs.models.detector import Detector, photos_seen_by
from rdfs.models.info import COMPOSITE, DetectorInfo

_MOST_LEVELS = 8

Rule = Literal["mean", "any", "switch", "one-and-a-half"]


@dataclass(frozen=True)
class Composition:
    """A composite's settings. `members` holds each one's `DetectorInfo`."""

    rule: Rule
    members: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=16)]
    secret: bool

    def __post_init__(self) -> None:
        level = self.members
        for _ in range(_MOST_LEVELS):
            level = [member for each in level for member in _members_in(each)]
        require(not level, f"detectors may hold each other {_MOST_LEVELS} levels deep at most")


def _members_in(info: Any) -> list[Any]:
    match info:
        case {"settings": {"members": list(members)}}:
            return members
    return []


class JoinedFeatures(nn.Module):
    """The members' features side by side; under `switch`, then the number of the chosen one."""

    secret: Tensor | None

    def __init__(self, members: Sequence[Detector], secret: Tensor | None) -> None:
        super().__init__()
        self.members = nn.ModuleList(member.features for member in members)
        self.register_buffer("secret", secret)
        self.is_secret = secret is not None

    def forward(self, images: Tensor) -> Tensor:
        columns = [call(member, images).flatten(1) for member in self.members]
        if self.secret is not None:
            # Keyed by the pixels, so that a file's verdict repeats but cannot be foreseen.
            key = Key(bytes(self.secret.tolist()))
            tags = [int.from_bytes(key.derive(each.tobytes())) for each in grey_levels(images)]
            columns.append(images.new_tensor([tag % len(self.members) for tag in tags])[:, None])
        return torch.cat(columns, dim=1)


class JoinedHeads(nn.Module):
    """Each member's head on its own features, and a rule that makes one score of theirs."""

    def __init__(self, members: Sequence[Detector], rule: Rule, own: FittedHead | None) -> None:
        super().__init__()
        self.members = nn.ModuleList(member.head for member in members)
        self.detectors, self.rule, self.own = tuple(members), rule, own
        # A head gets its features in their own shape: images, if the network is not split.
        self.shapes = [_feature_shape(member) for member in members]
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def forward(self, features: Tensor) -> Tensor:
        if self.own:
            return self.own(features)
        columns = features[:, : sum(self.sizes)].split(self.sizes, dim=1)
        parts = [part.unflatten(1, shape) for part, shape in zip(columns, self.shapes, strict=True)]
        pairs = zip(self.members, parts, strict=True)
        scores = torch.stack([scores_of(head(part)) for head, part in pairs], dim=1)
        if self.rule == "switch":
            return scores.gather(1, features[:, -1:].long())[:, 0]
        return scores.amax(dim=1) if self.rule == "any" else scores.mean(dim=1)


def combine(
    members: Sequence[Detector],
    rule: Rule,
    *,
    secret: Tensor | None = None,
    head: FittedHead | None = None,
) -> Detector:
    """One detector that holds `members`. `switch` needs a secret, and `one-and-a-half` a head."""
    sizes = {member.info.patch_size for member in members}
    require(len(sizes - {WHOLE}) <= 1, "the detectors take patches of different sizes")
    composition = Composition(
        rule,
        [_without_photos(member.info) for member in members],
        secret=secret is not None or any(map(holds_secret, members)),
    )
    info = DetectorInfo(COMPOSITE, asdict(composition), patch_size=max(sizes))
    info = info.having_seen(*photos_seen_by(members))
    joined = Detector(JoinedFeatures(members, secret), JoinedHeads(members, rule, head), info)
    return joined.to(device_of(members[0])).eval()


def _without_photos(info: DetectorInfo) -> dict[str, Any]:
    """A member's metadata. The composite lists the photos that any member has seen."""
    fields = asdict(replace(info, seen_images=(), seen_signatures=()))
    del fields["seen_signatures"]
    return fields


def width_of(detector: Detector) -> int:
    """How many features it has."""
    return math.prod(_feature_shape(detector))


def _feature_shape(detector: Detector) -> tuple[int, ...]:
    if isinstance(detector.features, FeatureLayer):
        return (detector.features.family.count,)
    side = least_side(detector.info.patch_size)
    with torch.no_grad(), exact_evaluation(detector):
        blank = torch.zeros(1, 1, side, side, device=device_of(detector))
        features = in_any_layout(detector, lambda: detector.extract(blank))
    if not isinstance(features, Tensor):
        raise ModelError(f"`features` must return one tensor, not a {type(features).__name__}")
    return tuple(features.shape[1:])
