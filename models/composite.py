"""Detectors that hold others: ensembles, a guard in front, and keyed switching."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from rdfs.core.compute.devices import device_of
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import UsageError, require
from rdfs.core.keys import Key, holds_secret
from rdfs.core.settings import Settings, build
from rdfs.core.specs import InputSpec
from rdfs.imaging.image_list import as_stack
from rdfs.models.classical.learner import FittedHead
from rdfs.models.classical.one_and_a_half import OneAndAHalf
from rdfs.models.detector import Detector, Scorer, Thresholded, photos_seen_by, with_features
from rdfs.models.info import DetectorInfo
from rdfs.models.kind import Kind
from rdfs.models.stored import StoredDetector

_MAX_LEVELS = 8

Rule = Literal["mean", "any", "switch", "one-and-a-half"]


@dataclass(frozen=True)
class Composition(Settings):
    """A composite's settings. `members` holds each one's `DetectorInfo`."""

    rule: Rule
    members: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=16)]
    secret: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        level = self.members
        for _ in range(_MAX_LEVELS):
            level = [member for info in level for member in _members_in(info)]
        require(not level, f"detectors may hold each other {_MAX_LEVELS} levels deep at most")


def _members_in(info: Any) -> list[Any]:
    match info:
        case {"settings": {"members": list(members)}}:
            return members
    return []


class Composite(Detector):
    """Several detectors, and a rule that makes one score of theirs.

    Args:
        secret: under the rule `switch`, the key's bytes.
        head: under the rule `one-and-a-half`, a head on the only member's features.
    """

    secret: Tensor | None

    def __init__(
        self,
        members: Sequence[Detector],
        rule: Rule,
        *,
        secret: Tensor | None = None,
        head: FittedHead | None = None,
    ) -> None:
        is_secret = secret is not None or any(map(holds_secret, members))
        composition = Composition(rule, [_without_photos(m.info) for m in members], is_secret)
        taken = InputSpec.common(member.info.input for member in members)
        info = DetectorInfo(COMPOSITE_NAME, asdict(composition), input=taken)
        super().__init__(info.having_seen(*photos_seen_by(members)), COMPOSITE)
        device = device_of(members[0])
        self.members, self.rule = nn.ModuleList(members), rule
        self.decision = Thresholded(head or nn.Identity(), info.output, device)
        self.register_buffer("secret", secret)
        self.to(device).eval()

    def logits(self, images: Tensor) -> Tensor:
        if self.rule == "one-and-a-half":
            return self.decision(with_features(self.parts()[0]).extract(images).flatten(1))
        scores = torch.stack([member.suspicion(images) for member in self.parts()])
        if self.rule == "switch":
            return self.decision(scores.gather(0, self.choices(images)[None])[0])
        return self.decision(self._pooled(scores))

    def choices(self, images: Tensor) -> Tensor:
        """Which member answers for each image. It repeats for a file, but cannot be foreseen."""
        assert self.secret is not None
        key = Key(bytes(self.secret.tolist()))
        levels = as_stack((255 * images.detach()).round().clamp(0, 255).byte())
        tags = [int.from_bytes(key.derive(image.tobytes())) for image in levels]
        return torch.tensor([tag % len(self.members) for tag in tags], device=self.secret.device)

    @property
    def threshold(self) -> Tensor:
        return self.decision.threshold

    def parts(self) -> Sequence[Detector]:
        return cast(list[Detector], [*self.members])

    def without_secrets(self, stand_in: Callable[[Detector], Scorer], guess: Scorer) -> Scorer:
        # The one-and-a-half head reads all the features, so it shows nothing of a key.
        if not self.is_secret or self.rule == "one-and-a-half":
            return self.suspicion
        members = [member.without_secrets(stand_in, guess) for member in self.parts()]
        join = guess if self.rule == "switch" else self._pooled
        return lambda images: join(torch.stack([member(images) for member in members]))

    def _pooled(self, scores: Tensor) -> Tensor:
        return scores.amax(dim=0) if self.rule == "any" else scores.mean(dim=0)


class CompositeKind(Kind):
    """Detectors that `rdfs.defend` has combined."""

    trains_by_gradient = False
    why_no_features = "protect the members first, then combine them"

    def build(self, info: DetectorInfo) -> Detector:
        raise UsageError("a composite is made by rdfs.defend")

    def restore(self, stored: StoredDetector) -> Detector:
        composition = build(Composition, stored.info.settings, "its metadata is damaged")
        members = [
            stored.member(f"members.{number}.", fields).restored()
            for number, fields in enumerate(composition.members)
        ]
        secret = torch.zeros(32, dtype=torch.uint8) if composition.rule == "switch" else None
        head = None
        if composition.rule == "one-and-a-half":
            count = with_features(members[0]).feature_count()
            head = FittedHead(OneAndAHalf(), stored.tensors_under("decision.layers."), count)
        detector = Composite(members, composition.rule, secret=secret, head=head)
        require(detector.info.input == stored.info.input, "its members take other images")
        detector.info = stored.info
        return detector

    def configure(
        self, detector: Detector, data: InputSpec, settings: Mapping[str, Any]
    ) -> tuple[Detector, Mapping[str, Any]]:
        raise UsageError("train the members first, then combine them")

    def fingerprint(self, detector: Detector) -> str:
        members = (member.fingerprint() for member in detector.parts())
        return fingerprint(super().fingerprint(detector), *members)


COMPOSITE_NAME, COMPOSITE = "composite", CompositeKind()


def _without_photos(info: DetectorInfo) -> dict[str, Any]:
    """A member's metadata. The composite lists the photos that any member has seen."""
    return asdict(replace(info, seen_images=(), seen_signatures=()))
