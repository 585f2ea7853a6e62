"""What an attack returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rdfs.imaging.whole_images import WholeImages


@dataclass(frozen=True)
class AttackResult:
    """Per-sample tensors, all measured in float32 on the 8-bit images.

    Attributes:
        images: uint8. A sample that failed, or was misclassified already, keeps its original.
            Under a budget, a failed sample keeps the best attempt. `WholeImages` if those came in.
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
    def join(cls, parts: Sequence["AttackResult"], *, whole: bool = False) -> "AttackResult":
        """With `whole`, each part is one image, and their sizes may differ."""
        if len(parts) == 1 and not whole:
            return parts[0]
        parts = parts or [cls.empty(torch.empty(0))]
        images, *measures = ([getattr(part, f.name) for part in parts] for f in fields(cls))
        joined = WholeImages.of(filter(len, images)) if whole else torch.cat(images)
        return cls(joined, *map(torch.cat, measures))


def squared_error(images: Tensor, originals: Tensor) -> Tensor:
    """Each sample's sum of squared changes, in grey levels."""
    return functional.mse_loss(images.float(), originals, reduction="none").sum(dim=(1, 2, 3))


def psnr(images: Tensor, originals: Tensor) -> Tensor:
    return 10 * torch.log10(255**2 * images.shape[1:].numel() / squared_error(images, originals))
