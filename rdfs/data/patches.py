"""Fixed, labelled patches for validation, testing and attacks."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rdfs.imaging.tiling import spread


@dataclass(frozen=True)
class Patches:
    """Patches, each with its origin. Index with a mask or with positions to get a subset."""

    images: Any  # uint8 N×1×P×P, or `WholeImages` in a data set of those
    labels: Tensor  # 0 pristine, 1 manipulated
    corners: Tensor  # N×2: top, left
    versions: Tensor  # equal for patches that were cut from one image of one class
    names: np.ndarray  # of each patch's source photo
    hashes: np.ndarray  # of each patch's file; see `image_hash`
    scenes: np.ndarray  # what splits, intervals and folds count as one photo

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | np.ndarray) -> "Patches":
        return Patches(*(getattr(self, field.name)[np.asarray(rows)] for field in fields(self)))

    def of_class(self, label: int, most: int) -> "Patches":
        """At most `most` patches of one class, spread evenly over the photos."""
        rows = torch.nonzero(self.labels == label).flatten()
        return self[rows[spread(len(rows), most)]]

    def photo_count(self) -> int:
        return len(set(self.scenes))
