"""Puts the crops of many photos together into the parts of a data set."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rdfs.core.disk.journal import stamp
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import InputError
from rdfs.core.progress import log
from rdfs.data.base import Dataset
from rdfs.data.cache import Loaded, Reader, Record, read_all
from rdfs.data.cropping import Cropper, FullImage, GridPatches, PhotoReader, RandomTiles, Resized
from rdfs.data.mapped import in_temporary_file
from rdfs.data.patches import Patches
from rdfs.data.pool import TilePool
from rdfs.data.scenes import Parts, keep_scenes_together, scenes_of
from rdfs.data.sources import Source
from rdfs.data.split import PARTS, Split
from rdfs.imaging.image_list import ImageList, Images
from rdfs.imaging.images import Pixels
from rdfs.imaging.tiling import evenly_spaced

_VOTES_A_PHOTO = 8
# Fewer of larger patches are held out, so that they take no more memory than those of this size.
_HELD_OUT_VALUES = 128 * 128
_MAX_VALIDATION_IMAGES = 1000
_MAPPED_FROM_BYTES = 2**24


class _Version(NamedTuple):
    """One class and draw of one photo. `stack` lies at `start` in its part's pixels."""

    name: str
    scene: str
    hash: str
    label: int
    corners: list[list[int]]
    start: int
    stack: Pixels
    digest: str
    remake: Callable[[], Pixels]


@dataclass
class _Part:
    """How one part's photos are cut, and what has been read of them, by each photo's name."""

    name: str
    cropper: Cropper
    max_bytes: int
    readers: dict[str, Reader] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    loaded: Loaded | None = None


@dataclass
class Loader:
    """Fills the parts of a data set, so that no scene appears in two of them.

    A scene shows only once its photos are decoded. So each photo is read for the part that its name
    gives it, and those that must join their scene elsewhere are read a second time.
    """

    data: Dataset
    reader: PhotoReader
    folders: Sequence[Path]
    pool_bytes: int
    held_out_patches: int
    _first_seen: dict[str, Path] = field(default_factory=dict)

    def fill(self, by_name: Parts, split: Split) -> None:
        parts, usable, signatures = {}, {}, dict[str, list[str]]()
        for name in PARTS:
            sources, parts[name] = self._plan(name, by_name[name])
            records = parts[name].records
            usable[name] = [
                source
                for source in self._read(parts[name], sources)
                if self._is_new(source, records[source.name])
            ]
            signatures |= {
                source.name: records[source.name]["signatures"] for source in usable[name]
            }
        groups = {source.name: source.scene for name in PARTS for source in usable[name]}
        scenes = scenes_of(signatures, groups)
        for name, sources in keep_scenes_together(usable, scenes, split, self.data.skipped).items():
            part, versions = parts[name], []
            for source in self._read(part, sources):
                record = part.records[source.name]
                self.data.add_files(name, record["hashes"], record["signatures"])
                versions += self._versions(part, source, scenes[source.name])
            self._store(part, versions)

    def _plan(self, part: str, sources: list[Source]) -> tuple[list[Source], _Part]:
        """The photos that there is room for, and what is kept of each."""
        taken, classes = self.reader.input, len(self.data.task.manipulations) + 1
        if taken.size:
            if part == "validation":
                sources = [sources[i] for i in evenly_spaced(len(sources), _MAX_VALIDATION_IMAGES)]
            return sources, _Part(part, Resized(taken.size), len(sources) * taken.values)
        size = taken.patch_size
        if size is None:
            max_bytes = self.pool_bytes // len(PARTS)
            share = max_bytes // _version_count(sources, classes)
            return sources, _Part(part, FullImage(share), max_bytes)
        if part == "train":
            sources, share = _divide_room(sources, classes, self.pool_bytes // (4 * taken.values))
            return sources, _Part(part, RandomTiles(2 * size, share), self.pool_bytes)
        limit = math.ceil(self.held_out_patches * min(1, _HELD_OUT_VALUES / taken.values))
        # Whole-photo thresholds are set on validation photos, so each needs enough votes.
        minimum = min(_VOTES_A_PHOTO, 1 + limit // 1000) if part == "validation" else 1
        sources, share = _divide_room(sources, classes, limit, minimum)
        return sources, _Part(part, GridPatches(size, share), limit * taken.values)

    def _read(self, part: _Part, sources: Sequence[Source]) -> list[Source]:
        """Reads the photos that the part lacks. Returns those of them all that can be used."""
        reader, training = self.reader, part.name == "train"
        keys = {source.name: _key(source) for source in sources if source.name not in part.records}
        if keys or part.loaded is None:
            for source in (source for source in sources if source.name in keys):
                read = partial(reader.read, source, part.cropper, training)
                part.readers[keys[source.name]] = Reader(read, [*source.files])
            settings = (reader.task.names, reader.input, reader.seed, part.cropper)
            # Nothing would show that the user's own function has changed.
            repeats = reader.task.is_built_in and not reader.decode
            job = (self.folders, part.name, *settings) if repeats else None
            label = f"reading {part.name} images"
            part.loaded = read_all(job, part.readers, part.max_bytes, label, part.loaded)
            part.keys |= keys
            part.records |= {name: part.loaded.records[key] for name, key in part.keys.items()}
        return [source for source in sources if self._usable(source, part.records[source.name])]

    def _usable(self, source: Source, record: Record) -> bool:
        """One unusable file rules out its twin too, so that the classes stay in step."""
        paths = [*source.files]
        if "error" in record:
            self.data.skipped.failed(paths[record["file"]], InputError(record["error"]))
        elif "problem" in record:
            self.data.skipped.unusable(paths[record["file"]], record["problem"])
        return "hashes" in record

    def _is_new(self, source: Source, record: Record) -> bool:
        for path, file_hash in zip(source.files, record["hashes"], strict=True):
            if earlier := self._first_seen.get(file_hash):
                self.data.skipped.unusable(path, f"it is a duplicate of {earlier}")
                return False
        self._first_seen.update(zip(record["hashes"], source.files, strict=True))
        return True

    def _versions(self, part: _Part, source: Source, scene: str) -> list[_Version]:
        assert part.loaded
        record = part.records[source.name]
        versions, start = [], record["start"]
        for version in record["versions"]:
            path, file_hash = [*source.files][version["file"]], record["hashes"][version["file"]]
            stack = part.loaded.pixels[start : start + math.prod(version["shape"])]
            stack = stack.reshape(version["shape"])
            remake = partial(self.reader.remade, path, file_hash, version["seed"], version["label"])
            origin = (source.name, scene, file_hash, version["label"], version["corners"])
            versions.append(_Version(*origin, start, stack, version["digest"], remake))
            start += stack.size
        return versions

    def _store(self, part: _Part, versions: Sequence[_Version]) -> None:
        assert part.loaded
        size = self.reader.input.side
        if part.name == "test":
            photos = ImageList(tuple(v.digest for v in versions), tuple(v.remake for v in versions))
            self.data.test_photos = _labelled(
                photos, [v._replace(corners=[[0, 0]]) for v in versions]
            )
        if size is None:
            makers = (v.stack[0].copy if len(v.stack) else v.remake for v in versions)
            images = ImageList(tuple(v.digest for v in versions), tuple(makers))
            attribute = "train_images" if part.name == "train" else part.name
            setattr(self.data, attribute, _labelled(images, versions))
        elif part.name == "train":
            self.data.train = self._pool(part.loaded.pixels, versions, size)
        else:
            setattr(self.data, part.name, _labelled(self._joined(versions, size), versions))

    def _pool(self, pixels: Pixels, versions: Sequence[_Version], size: int) -> TilePool:
        numbers = {scene: n for n, scene in enumerate(dict.fromkeys(v.scene for v in versions))}
        stacks = [(v.label, numbers[v.scene], v.start, *v.stack.shape[:3]) for v in versions]
        return TilePool(
            pixels,
            stacks,
            size,
            fingerprint([(v.label, numbers[v.scene], v.digest) for v in versions], size),
            classes=len(self.data.classes),
            channels=self.reader.input.channels,
            are_images=bool(self.reader.input.size),
        )

    def _joined(self, versions: Sequence[_Version], size: int) -> Tensor:
        """The held-out patches. Nothing bounds resized images, so many are mapped."""
        shape = (self.reader.input.channels, size, size)
        stacks = [np.moveaxis(v.stack.reshape(-1, size, size, shape[0]), 3, 1) for v in versions]
        if self.reader.input.size and sum(stack.size for stack in stacks) >= _MAPPED_FROM_BYTES:
            return torch.from_numpy(in_temporary_file(stacks).reshape(-1, *shape))
        return torch.from_numpy(
            np.concatenate([np.empty((0, *shape), np.uint8), *stacks])
        ).contiguous()


def _key(source: Source) -> str:
    return repr((source.draws, [(stamp(path), labels) for path, labels in source.files.items()]))


def _version_count(sources: Sequence[Source], classes: int) -> int:
    return max(1, classes * sum(source.draws for source in sources))


def _divide_room(
    sources: Sequence[Source], classes: int, crops: int, minimum: int = 1
) -> tuple[list[Source], int]:
    """The photos that there is room for, and the crops that each version of each may give."""
    versions = _version_count(sources, classes)
    if minimum * versions <= crops or not sources:
        return list(sources), crops // versions
    room = max(1, len(sources) * crops // (minimum * versions))
    log.warning("using %d of %d photos, evenly spaced, to stay in bounds", room, len(sources))
    return [sources[index] for index in evenly_spaced(len(sources), room)], minimum


def _labelled(images: Images, versions: Sequence[_Version]) -> Patches:
    counts = np.array([len(version.corners) for version in versions], np.int64)
    corners = [corner for version in versions for corner in version.corners]
    return Patches(
        images,
        torch.from_numpy(
            np.array([version.label for version in versions], np.int64).repeat(counts)
        ),
        torch.tensor(corners, dtype=torch.int64).reshape(-1, 2),
        torch.from_numpy(np.arange(len(counts)).repeat(counts)),
        np.array([version.name for version in versions], str).repeat(counts),
        np.array([version.hash for version in versions], str).repeat(counts),
        np.array([version.scene for version in versions], str).repeat(counts),
    )
