"""What an attack returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from rdfs.imaging.image_list import ImageList


@dataclass(frozen=True)
class AttackResult:
    """The outcome of an attack for each sample, measured in float32 on the 8-bit images.

    Attributes:
        images: uint8. A sample that failed, or was misclassified already, keeps its original.
            Under a budget, a failed sample keeps the best attempt. `ImageList` if those came in.
        success: the model was right before, and now errs by more than the margin.
        misclassified: the model was wrong before the attack, so the sample was left alone.
        psnr: in dB, against the original. It is infinite where nothing changed.
        margin: the logit of the best wrong class, or of the target, less the best of the rest.
        survival: the share of new draws of the `survive` transformations after which the model
            still errs. NaN if there are none.
        queries: how often the search ran the model on the sample.
    """

    images: Any
    success: Tensor
    misclassified: Tensor
    psnr: Tensor
    margin: Tensor
    survival: Tensor
    queries: Tensor

    def __len__(self) -> int:
        return len(self.success)

    @property
    def success_rate(self) -> float:
        """Among the samples that the model got right before. Failures count against it."""
        return self.success[~self.misclassified].float().mean().item()

    @property
    def median_psnr(self) -> float:
        """Among the successes."""
        return self.psnr[self.success].quantile(0.5).item() if self.success.any() else math.nan

    @classmethod
    def empty(cls, images: Tensor) -> "AttackResult":
        none = images.new_empty(0, dtype=torch.float32)
        return cls(images, none.bool(), none.bool(), none, none, none, none.long())

    @classmethod
    def join(cls, parts: Sequence["AttackResult"], *, as_list: bool = False) -> "AttackResult":
        """With `as_list`, each part is one image, and their sizes may differ."""
        if len(parts) == 1 and not as_list:
            return parts[0]
        parts = parts or [cls.empty(torch.empty(0))]
        images, *measures = ([getattr(part, f.name) for part in parts] for f in fields(cls))
        joined = ImageList.of(filter(len, images)) if as_list else torch.cat(images)
        return cls(joined, *map(torch.cat, measures))
