"""Decodes photos in parallel, manipulates them whole, and keeps a bounded share of each."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from rdfs.data.patches import Patches
from rdfs.data.pool import TilePool
from rdfs.data.sources import Skipped, Source
from rdfs.errors import InputError
from rdfs.images import Pixels, image_hash, read_image
from rdfs.progress import log, progress
from rdfs.tasks import Task
from rdfs.tiling import cut, grid, spread

# Takes an image and a generator; returns the corners and pixels of the pieces to keep.
Cutter = Callable[[Pixels, np.random.Generator], tuple[np.ndarray, Pixels]]

_MOST_THREADS = 8


@dataclass
class _File:
    """What one file gave: pieces as (label, corners, pixels), or a reason to skip it."""

    name: str
    path: Path
    hash: str = ""
    pieces: list[tuple[int, np.ndarray, Pixels]] = field(default_factory=list)
    problem: str | InputError | None = None


@dataclass
class Loader:
    """Loads the parts of one data set, and keeps any image from appearing in two of them."""

    task: Task
    patch_size: int
    seed: int
    skipped: Skipped
    hashes: dict[str, list[str]] = field(default_factory=dict)
    _first_seen: dict[str, _File] = field(default_factory=dict)

    def pool(self, sources: Sequence[Source], most_bytes: int) -> TilePool:
        """The training part: whole images where they fit, and random tiles where they do not."""
        side = 2 * self.patch_size
        sources, share = self._share(sources, most_bytes // side**2)

        def tiles(image: Pixels, rng: np.random.Generator) -> tuple[np.ndarray, Pixels]:
            if image.size <= share * side**2:
                return np.zeros((1, 2)), image[None]
            shape = np.minimum(image.shape, side)
            corners = (rng.random((share, 2)) * (image.shape - shape + 1)).astype(np.int64)
            return corners, cut(image, corners, *shape)

        stacks: list[list[Pixels]] = [[], []]
        for file in self._load("train", sources, tiles):
            for label, _, pixels in file.pieces:
                stacks[label].append(pixels)
        return TilePool(stacks, self.patch_size)

    def patches(self, part: str, sources: Sequence[Source], most: int) -> Patches:
        """A held-out part: each image's grid of patches, or a random sample of it."""
        size = self.patch_size
        sources, share = self._share(sources, most)

        def squares(image: Pixels, rng: np.random.Generator) -> tuple[np.ndarray, Pixels]:
            corners = grid(image.shape, size)
            corners = corners[np.sort(rng.permutation(len(corners))[:share])]
            return corners, cut(image, corners, size, size)

        pieces = [(f, *piece) for f in self._load(part, sources, squares) for piece in f.pieces]
        files, labels, corners, pixels = zip(*pieces, strict=True) if pieces else [()] * 4
        counts = np.array([len(stack) for stack in pixels], dtype=np.int64)
        return Patches(
            torch.from_numpy(np.concatenate([np.empty((0, size, size), np.uint8), *pixels]))[
                :, None
            ],
            torch.from_numpy(np.array(labels, dtype=np.int64).repeat(counts)),
            torch.from_numpy(np.concatenate([np.empty((0, 2), np.int64), *corners])),
            torch.from_numpy(np.arange(len(counts)).repeat(counts)),
            np.array([file.name for file in files], dtype=str).repeat(counts),
            np.array([file.hash for file in files], dtype=str).repeat(counts),
        )

    def _share(self, sources: Sequence[Source], pieces: int) -> tuple[list[Source], int]:
        """The photos that there is room for, and the pieces that each version of each may give."""
        versions = max(1, 2 * sum(source.draws for source in sources))
        if versions <= pieces or not sources:
            return list(sources), pieces // versions
        room = max(1, len(sources) * pieces // versions)
        log.warning("using %d of %d photos, evenly spaced, to stay in bounds", room, len(sources))
        return [sources[index] for index in spread(len(sources), room)], 1

    def _load(self, part: str, sources: Sequence[Source], cutter: Cutter) -> Iterator[_File]:
        self.hashes[part] = []
        results = self._read_ahead(sources, cutter, training=part == "train")
        for files in progress(results, f"reading {part} images", "image", total=len(sources)):
            for file in self._usable(files):
                self.hashes[part].append(file.hash)
                yield file

    def _usable(self, files: list[_File]) -> list[_File]:
        """The files of one photo, or none if one is unusable, so that twins stay in step."""
        for file in files:
            earlier = self._first_seen.get(file.hash)
            if isinstance(file.problem, InputError):
                self.skipped.failed(file.path, file.problem)
            elif file.problem:
                self.skipped.unusable(file.path, file.problem)
            elif earlier:
                self.skipped.unusable(file.path, f"it is a duplicate of {earlier.path}")
            else:
                continue
            return []
        self._first_seen.update({file.hash: _File(file.name, file.path) for file in files})
        return files

    def _read_ahead(
        self, sources: Sequence[Source], cutter: Cutter, *, training: bool
    ) -> Iterator[list[_File]]:
        threads = min(torch.get_num_threads(), _MOST_THREADS)
        pending: deque[Future[list[_File]]] = deque()
        with ThreadPoolExecutor(threads) as executor:
            for source in sources:
                pending.append(executor.submit(self._read, source, cutter, training))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _read(self, source: Source, cutter: Cutter, training: bool) -> list[_File]:
        files: list[_File] = []
        for path, labels in source.files.items():
            files.append(file := _File(source.name, path))
            try:
                image = read_image(path)
            except InputError as error:
                file.problem = error
                break
            file.hash = image_hash(image)
            if training and image.min() == image.max():
                file.problem = "it is flat, so it holds no trace to learn from"
                break
            # Seeded by content, so a photo gives the same patches wherever it lies in the folder.
            for draw in range(source.draws):
                seed = (self.seed, int(files[0].hash, 16), draw)
                for label, version in zip(labels, self.task.make(image, seed, labels), strict=True):
                    if min(version.shape) < self.patch_size:
                        height, width = version.shape
                        file.problem = f"at {width}×{height} it is smaller than a patch"
                        return files
                    file.pieces.append((label, *cutter(version, np.random.default_rng(seed))))
        return files
