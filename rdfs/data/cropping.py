"""Decodes one photo, manipulates it whole, and keeps a bounded share of each version."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rdfs.core.errors import InputError
from rdfs.core.specs import InputSpec
from rdfs.data.cache import Record
from rdfs.data.sources import Source
from rdfs.imaging.images import Pixels, image_hash, read_image, resized, to_grey, with_channels
from rdfs.imaging.scenes import signature_of
from rdfs.imaging.tasks import Task
from rdfs.imaging.tiling import cut, grid

# The top left corners of the crops, and the crops as N×H×W.
Cut = tuple[np.ndarray, Pixels]

_ORIGIN = np.zeros((1, 2), np.int64)


@dataclass(frozen=True)
class RandomTiles:
    """For training: the whole image if it fits in `count` tiles, or else that many at random."""

    side: int
    count: int

    def __call__(self, image: Pixels, rng: np.random.Generator) -> Cut:
        size = np.array(image.shape[:2])
        if size.prod() <= self.count * self.side**2:
            return _ORIGIN, image[None]
        shape = np.minimum(size, self.side)
        corners = (rng.random((self.count, 2)) * (size - shape + 1)).astype(np.int64)
        # Nothing asks where a tile lay.
        return corners[:0], cut(image, corners, *shape)


@dataclass(frozen=True)
class GridPatches:
    """The image's grid of patches, or a random `count` of them."""

    side: int
    count: int

    def __call__(self, image: Pixels, rng: np.random.Generator) -> Cut:
        corners = grid(image.shape, self.side)
        corners = corners[np.sort(rng.permutation(len(corners))[: self.count])]
        return corners, cut(image, corners, self.side, self.side)


@dataclass(frozen=True)
class FullImage:
    """The image as it is, if there is room for it."""

    max_pixels: int

    def __call__(self, image: Pixels, rng: np.random.Generator) -> Cut:
        if image.size > self.max_pixels:  # Too large to cache; it is decoded again on use.
            return _ORIGIN, np.empty((0, *image.shape), np.uint8)
        return _ORIGIN, image[None]


@dataclass(frozen=True)
class Resized:
    """The image as one square."""

    side: int

    def __call__(self, image: Pixels, rng: np.random.Generator) -> Cut:
        return _ORIGIN, resized(image, self.side)[None]


Cropper = RandomTiles | GridPatches | FullImage | Resized


@dataclass(frozen=True)
class PhotoReader:
    """Makes the classes of one photo, and crops each. `decode` stands in for reading a file."""

    task: Task
    input: InputSpec
    seed: int
    decode: Callable[[Path], Pixels] | None = None

    def read(self, source: Source, cropper: Cropper, training: bool) -> tuple[Record, list[Pixels]]:
        """The hashes of the photo's files and its versions; or the file that stops it, and why."""
        hashes: list[str] = []
        signatures, versions, stacks = [], [], []
        for number, (path, labels) in enumerate(source.files.items()):
            try:
                image = self._pixels(path)
            except InputError as error:
                return {"file": number, "error": str(error)}, []
            if training and image.min() == image.max():
                return {
                    "file": number,
                    "problem": "it is flat, so it holds no trace to learn from",
                }, []
            grey = to_grey(image)
            hashes.append(image_hash(grey))
            signatures.append(signature_of(grey))
            for draw in range(source.draws):
                # Seeded by content, so a photo gives the same patches wherever it lies.
                seed = (self.seed, int(hashes[0], 16), draw)
                for label, version in zip(labels, self.task.make(image, seed, labels), strict=True):
                    if min(version.shape[:2]) < self.input.min_side:
                        size = f"{version.shape[1]}×{version.shape[0]}"
                        return {
                            "file": number,
                            "problem": f"at {size} it is smaller than a patch",
                        }, []
                    corners, stack = cropper(version, np.random.default_rng(seed))
                    stacks.append(stack)
                    kept = stack.reshape(-1, *stack.shape[2:]) if len(stack) else version
                    versions.append(
                        {"file": number, "label": label, "seed": seed, "shape": stack.shape}
                        | {"corners": corners.tolist(), "digest": image_hash(kept)}
                    )
        return {"hashes": hashes, "signatures": signatures, "versions": versions}, stacks

    def remade(self, path: Path, file_hash: str, seed: Sequence[int], label: int) -> Pixels:
        image = self._pixels(path)
        if image_hash(to_grey(image)) != file_hash:
            raise InputError(f"{path} has changed since it was first read; start again")
        return self.task.make(image, seed, [label])[0]

    def _pixels(self, path: Path) -> Pixels:
        channels = self.input.channels
        pixels = self.decode(path) if self.decode else read_image(path, colour=channels == 3)
        return with_channels(pixels, channels)
