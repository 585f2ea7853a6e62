"""Labelled images: batches for training, and fixed patches for validation, tests and attacks."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rdfs.imaging.tiling import evenly_spaced


class Batch(NamedTuple):
    """uint8 …×C×H×W images, with the target and the scene number of each."""

    images: Tensor
    targets: Tensor
    scenes: Tensor


@dataclass(frozen=True)
class Patches:
    """Labelled patches, each with its origin. Index with a mask or with positions to get a subset.

    Attributes:
        images: uint8 N×C×P×P, or an `ImageList` in a data set of whole images.
        labels: 0 for pristine, and 1 for manipulated.
        corners: N×2, the top and left of each patch in its image.
        versions: a number that is equal for patches that were cut from one image of one class.
        names, hashes: those of each patch's source file.
        scenes: what splits, intervals and folds count as one photo.
    """

    images: Any
    labels: Tensor
    corners: Tensor
    versions: Tensor
    names: np.ndarray
    hashes: np.ndarray
    scenes: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | np.ndarray) -> "Patches":
        return Patches(*(getattr(self, field.name)[np.asarray(rows)] for field in fields(self)))

    def of_class(self, label: int, limit: int) -> "Patches":
        """At most `limit` patches of one class, spread evenly over the photos."""
        rows = torch.nonzero(self.labels == label).flatten()
        return self[rows[evenly_spaced(len(rows), limit)]]

    def photo_count(self) -> int:
        return len(set(self.scenes))
