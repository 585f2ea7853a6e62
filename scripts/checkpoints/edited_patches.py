"""An endless stream of patches for the network of `rdfs inspect`, with a label for each edit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from edits import EDITS, HARMLESS, photographed, scaled
from numpy.random import Generator
from torch import Tensor

from rdfs.imaging.images import Pixels, to_grey
from rdfs.imaging.manipulations import compress_jpeg
from rdfs.imaging.tiling import cut

PATCH, _CROP, _PATCHES_OF_A_CROP = 64, 192, 6
# The untouched crop, a harmless edit, and each of the edits.
VERSIONS = 2 + len(EDITS)
_SHARES = {"camera": 0.56, "ucid": 0.15, "casia": 0.04, "simulated": 0.19, "shrunk": 0.06}
_RESIZE = list(EDITS).index("resize")


class Batch(NamedTuple):
    """N×versions×64×64 patches and N×versions×edits labels, NaN where either answer is right."""

    patches: Tensor
    labels: Tensor


class EditedPatches(torch.utils.data.IterableDataset):
    """Shuffled stacks, in which each patch has all its versions, so only the edit parts them.

    A stack holds a whole number of batches of `places`.
    """

    def __init__(self, photos: Mapping[str, Sequence[Pixels]], places: int, seed: int) -> None:
        self.photos, self.places, self.seed = photos, places, seed

    def __iter__(self) -> Iterator[Batch]:
        worker = torch.utils.data.get_worker_info()
        rng = np.random.default_rng([self.seed, worker.id if worker else 0])
        cv2.setNumThreads(1)  # Each core has a worker.
        while True:
            crops = [self._versions(rng) for _ in range(8 * self.places)]
            patches, labels = (
                torch.from_numpy(np.concatenate(x)) for x in zip(*crops, strict=True)
            )
            rows = torch.from_numpy(rng.permutation(len(patches)))
            yield Batch(patches[rows], labels[rows])

    def _versions(self, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        source = str(rng.choice(list(_SHARES), p=list(_SHARES.values())))
        original = self._original(source, rng)
        original = to_grey(original) if rng.random() < 0.5 else original
        images = [original, HARMLESS[rng.integers(len(HARMLESS))](original, rng)]
        images += [edit(original, rng) for edit in EDITS.values()]
        labels = np.eye(VERSIONS, len(EDITS), k=-2, dtype=np.float32)
        if source == "shrunk":
            labels[labels[:, _RESIZE] == 0, _RESIZE] = np.nan
        quality = _saved_quality(rng)
        # JPEG's blocks mostly start at a patch's corner, but not in a cropped or turned photo.
        step = 8 if rng.random() < 0.8 else 1
        corners = rng.integers(0, (_CROP - PATCH) // step + 1, (_PATCHES_OF_A_CROP, 2)) * step
        patches, all_labels = [], []
        for version, (image, label) in enumerate(zip(images, labels, strict=True)):
            image, label = _edited_again(image, label, rng) if version >= 2 else (image, label)
            grey, edited = to_grey(image), np.ones(len(corners), np.float32)
            if version >= 2 and label[_RESIZE] != 1 and rng.random() < 0.12:
                grey, edited = _only_a_region(grey, to_grey(original), corners, rng)
            grey = compress_jpeg(grey, quality) if quality else grey
            inside = np.minimum(corners, (len(grey) - PATCH) // 8 * 8)
            patches.append(cut(grey, inside, PATCH, PATCH))
            all_labels.append(label * edited[:, None])
        return np.stack(patches, axis=1), np.stack(all_labels, axis=1)

    def _original(self, source: str, rng: Generator) -> Pixels:
        if source in self.photos:
            return self._crop(source, _CROP, rng)
        if source == "shrunk":
            factor = rng.uniform(0.35, 0.75)
            photo = scaled(self._crop("camera", int(_CROP / factor) + 2, rng), factor, rng)
            photo = np.ascontiguousarray(photo[:_CROP, :_CROP])
        elif rng.random() < 0.6:
            large = self._crop("camera", 2 * _CROP, rng)
            photo = photographed(cv2.resize(large, (_CROP, _CROP), None, 0, 0, cv2.INTER_AREA), rng)
        else:
            photo = photographed(self._crop("ucid", _CROP, rng), rng)
        return compress_jpeg(photo, int(rng.integers(80, 100))) if rng.random() < 0.7 else photo

    def _crop(self, source: str, side: int, rng: Generator) -> Pixels:
        photo = self.photos[source][int(rng.integers(len(self.photos[source])))]
        step = 8 if rng.random() < 0.85 else 1
        top, left = (rng.integers((n - side) // step + 1) * step for n in photo.shape[:2])
        crop: np.ndarray = photo[top : top + side, left : left + side]
        crop = cv2.flip(crop, int(rng.integers(-1, 2))) if rng.random() < 0.75 else crop
        return np.ascontiguousarray(crop.swapaxes(0, 1) if rng.random() < 0.5 else crop)


def _saved_quality(rng: Generator) -> int | None:
    """The JPEG quality that the edited photo is saved at; `None` for a lossless file."""
    choices = (
        None,
        int(rng.integers(88, 93)),
        int(rng.integers(85, 100)),
        int(rng.integers(68, 88)),
    )
    return choices[rng.choice(4, p=(0.42, 0.3, 0.16, 0.12))]


def _edited_again(image: Pixels, label: np.ndarray, rng: Generator) -> tuple[Pixels, np.ndarray]:
    """Now and then a second edit follows. It must be named, and may have hidden the first."""
    if rng.random() > 0.05 or len(image) != _CROP:
        return image, label
    number = rng.integers(len(EDITS))
    label = np.where(label == 0, label, np.nan)
    label[number] = 1
    return [*EDITS.values()][number](np.ascontiguousarray(image), rng), label


def _only_a_region(
    edited: Pixels, original: Pixels, corners: np.ndarray, rng: Generator
) -> tuple[Pixels, np.ndarray]:
    """The edit on one side of a line. A patch counts as edited if about half of it is."""
    mask = np.zeros((_CROP, _CROP), bool)
    mask[: rng.integers(PATCH // 2, _CROP - PATCH // 2)] = True
    mask = np.ascontiguousarray(np.rot90(mask, int(rng.integers(4))))
    covered = cut(mask, corners, PATCH, PATCH).mean(axis=(1, 2), dtype=np.float32)
    return np.where(mask, edited, original), ((covered - 0.3) / 0.4).clip(0, 1)
