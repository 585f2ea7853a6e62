"""What training, protection and evaluation ask of a data set."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import InputError, require
from rdfs.core.specs import InputSpec
from rdfs.data.patches import Patches
from rdfs.data.pool import TilePool
from rdfs.data.sources import Skipped
from rdfs.data.split import PARTS
from rdfs.imaging.scenes import group_scenes
from rdfs.imaging.tasks import Task


class Dataset:
    """Labelled images in three parts. A subclass fills the parts.

    Attributes:
        input, output: what its images and its classes are, in the terms of a detector.
        train: the pool that training crops are cut from. With whole images it is empty, and
            `train_images` holds them.
        test_photos: the photos that the test patches were cut from, each made when it is needed.
        hashes: those of each part's files. `signatures` maps each to its file's signature.
        files: all the images that were found, whether they are used or not.
        skipped: the files left out, each with its reason.
    """

    train_images: Patches
    validation: Patches
    test: Patches
    test_photos: Patches | None = None
    _arguments: Mapping[str, Any] = {}

    def __init__(self, name: str, task: Task, input: InputSpec) -> None:
        self.name, self.task, self.input, self.output = name, task, input, task.output
        self.train = TilePool(np.empty(0, np.uint8), [], input.side or 1)
        self.hashes: dict[str, list[str]] = {part: [] for part in PARTS}
        self.signatures: dict[str, str] = {}
        self.files: list[Path] = []
        self.skipped = Skipped()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(self.hashes[part])} {part}" for part in PARTS)
        task = self.task.name
        return f"{type(self).__name__}({self.name}, {task}, images: {sizes})"

    @property
    def patch_size(self) -> int | None:
        """The side of its patches; `None` for whole images."""
        return self.input.patch_size

    @property
    def unit(self) -> str:
        """What its samples are called."""
        return "patches" if self.patch_size else "images"

    @property
    def classes(self) -> tuple[str, ...]:
        """The names that the labels stand for."""
        return self.output.classes

    def add_files(self, part: str, hashes: Sequence[str], signatures: Sequence[str]) -> None:
        self.hashes[part] += hashes
        self.signatures.update(zip(hashes, signatures, strict=True))

    def unseen_test(self, hashes: Collection[str], signatures: Collection[str]) -> Patches:
        """The test patches, less those that share a scene with the photos given."""
        files = self.hashes["test"]
        scenes = group_scenes([*(self.signatures[file] for file in files), *sorted(signatures)])
        is_copy = np.isin(scenes[: len(files)], scenes[len(files) :])
        seen = [file for file, copy in zip(files, is_copy, strict=True) if copy or file in hashes]
        seen_scenes = self.test.scenes[np.isin(self.test.hashes, seen)]
        return self.test[~np.isin(self.test.scenes, seen_scenes)] if seen else self.test

    def followed_by(self, operation: str) -> Self:
        """The same photos, read again, with one more step for all classes at the end."""
        require(self._arguments, f"a {type(self).__name__} takes no further processing")
        return type(self)(**{**self._arguments, "then": [self._arguments["then"], operation]})

    def require_parts(self, *parts: str) -> None:
        """Fail unless each of these parts holds every class."""
        classes = {
            "train": sum(len(stacks) > 0 for stacks in self.train.stacks_by_class),
            "validation": len(self.validation.labels.unique()),
            "test": len(self.test.labels.unique()),
        }
        if not self.input.side:
            classes["train"] = len(self.train_images.labels.unique())
        for part in parts:
            if classes[part] < len(self.output.classes):
                raise InputError(
                    f"{self.name} has too few usable images to fill the {part} part; add images of "
                    "other scenes, of at least a patch's size, or change the split"
                )

    @cached_property
    def fitting_fingerprint(self) -> str:
        """Changes whenever anything that a detector is fitted on does."""
        train = self.train.identity if self.input.side else self.train_images.images
        return fingerprint(train, self.validation.images, self.validation.labels)
