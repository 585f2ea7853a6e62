"""Looks for every known operation in one photo."""

import os
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import torch

from rdfs.core.compute.devices import DeviceLike, pick_device
from rdfs.core.disk.files import PathLike
from rdfs.imaging.depth import UnknownDepthError
from rdfs.imaging.images import Pixels, checked_photo, read_image
from rdfs.models.loading import load
from rdfs.models.photo.findings import IN_WORDS, Finding, in_words
from rdfs.models.photo.sliding import SlidingDetector, Survey


@dataclass(frozen=True)
class Inspection:
    """What was found in a photo. With no findings, that is no more than "no trace found".

    Attributes:
        findings: each has an `operation`, a `box` or `None` for the whole photo, and a `detail`.
        unchecked: the operations that could be neither found nor ruled out, each with the reason.
    """

    findings: list[Finding] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, survey: Survey) -> Self:
        return cls(survey.findings, survey.unchecked)

    @classmethod
    def impossible(cls, reason: str) -> Self:
        return cls([], dict.fromkeys(IN_WORDS, reason))

    @property
    def headline(self) -> str:
        if self.findings:
            return ", ".join(dict.fromkeys(in_words(found.operation) for found in self.findings))
        return "nothing could be checked" if {*self.unchecked} >= {*IN_WORDS} else "no trace found"

    @property
    def reasons(self) -> list[str]:
        """A line for each reason, with the operations that it left unchecked."""
        return [
            ", ".join(in_words(name) for name, its in self.unchecked.items() if its == reason)
            + f" ({reason})"
            for reason in dict.fromkeys(self.unchecked.values())
        ]

    def as_json(self) -> dict[str, object]:
        found = [
            {"operation": f.operation, "box": f.box, "detail": f.detail} for f in self.findings
        ]
        return {"findings": found, "unchecked": self.unchecked}

    def __str__(self) -> str:
        lines = [f"found: {finding}" for finding in self.findings]
        lines += [f"unchecked: {reason}" for reason in self.reasons]
        return "\n  ".join([self.headline, *lines])


def inspect(image: PathLike | Pixels, *, device: DeviceLike = None) -> Inspection:
    """Look for median filtering, blurring, added noise, CLAHE and resizing in a photo.

    Args:
        image: a file, or uint8 pixels as H×W or H×W×3.
        device: where to compute; the default is the best one present.

    Returns:
        The `findings`, and the operations that are `unchecked`.

    Example:
        >>> photo = skimage.filters.median(skimage.data.camera())
        >>> [finding.operation for finding in inspect(photo).findings]
        ['median']
    """
    judge = inspector(pick_device(device))
    try:
        pixels = read_image(image) if isinstance(image, str | os.PathLike) else checked_photo(image)
    except UnknownDepthError as error:
        return Inspection.impossible(error.reason)
    return Inspection.of(judge.survey(pixels))


@cache
def inspector(device: torch.device) -> SlidingDetector:
    return SlidingDetector(load("inspect", device=device))
