"""Labelled images: batches for training, and fixed patches for validation, tests and attacks."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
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
        labels: indices into the data set's `classes`. The pristine class is 0.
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
        return self.spread(self.labels == label, limit)

    def spread(self, wanted: Tensor, limit: int) -> "Patches":
        """At most `limit` of the patches that a mask marks, evenly over the classes and photos."""
        rows = wanted.nonzero()[:, 0]
        rows = rows[self.labels[rows].argsort(stable=True)]
        return self[rows[evenly_spaced(len(rows), limit)]]

    def against(self, reference: int) -> "Patches":
        """The same with two classes: 0 for the reference, and 1 for all the others."""
        return replace(self, labels=(self.labels != reference).long())

    def photo_count(self) -> int:
        return len(set(self.scenes))
