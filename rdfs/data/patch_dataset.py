"""The data set that is made from folders of photos."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np

from rdfs.core.disk.files import PathLike
from rdfs.core.errors import require
from rdfs.core.settings import LISTED, NonNegativeInt, PositiveInt, checked
from rdfs.core.specs import InputSpec, parse_size
from rdfs.data.base import Dataset
from rdfs.data.cropping import PhotoReader
from rdfs.data.loading import Loader
from rdfs.data.sources import Source, list_labelled, list_pairs, list_photos
from rdfs.data.split import DEFAULT_SPLIT, Split, split_sources
from rdfs.imaging.tasks import OperationLike, Task

DEFAULT_POOL_MEGABYTES = 1024


class PatchDataset(Dataset):
    """Pristine and manipulated patches, split by source photo.

    Args:
        images: a folder, searched recursively, or several. Each is split by itself. Files in
            the list are split together, as those of one folder are.
        task: makes the manipulated class: `"median:3"`, or a function from image to image.
            A splicing set whose folders name its classes, as Columbia's do, needs none.
        classes: several manipulations in place of `task`. Each is a class beside the pristine one.
        colour: keep three channels.
        pristine, manipulated: two folders of ready-made classes, in place of those two.
        first, then: processing of both classes, before and after the task.
        patch_size: the side of a patch, or `"whole"` for the classical detectors.
        split: shares of train, validation and test, cut in file-name order; or a mapping from
            those three words to file names or patterns.
        seed: fixes random tasks, and the crops that are kept.
        draws: how many versions of each photo to make, for tasks with random settings. One
            number for each folder also weights the folders, as every version counts alike.
        pool_megabytes: the most that is kept of the training images.
        held_out_patches: the most patches kept for validation, and again for testing.
        allow_format_cue: accept two folders that differ in file format or JPEG quality.
        test_only: read only the test part of the split, and leave the others empty.

    Attributes:
        train: a `TilePool`. `validation` and `test` are `Patches`. With whole images the pool is
            empty, and `train_images` holds them.
        skipped: the files left out, each with its reason.

    Example:
        >>> PatchDataset("photos", task="median:3").test.images.shape[1:]
        torch.Size([1, 64, 64])
    """

    def __init__(
        self,
        images: PathLike | Sequence[PathLike] | None = None,
        task: OperationLike = None,
        *,
        classes: Sequence[OperationLike] = (),
        colour: bool = False,
        pristine: PathLike | None = None,
        manipulated: PathLike | None = None,
        first: OperationLike = None,
        then: OperationLike = None,
        patch_size: int | str | None = 64,
        split: Split = DEFAULT_SPLIT,
        seed: int = 0,
        draws: int | Sequence[int] = 1,
        pool_megabytes: int = DEFAULT_POOL_MEGABYTES,
        held_out_patches: int = 20_000,
        allow_format_cue: bool = False,
        test_only: bool = False,
    ) -> None:
        checked("seed", seed, NonNegativeInt)
        checked("draws", draws, Annotated[list[PositiveInt], LISTED])
        checked("pool_megabytes", pool_megabytes, PositiveInt)
        checked("held_out_patches", held_out_patches, PositiveInt)
        self._arguments = {n: v for n, v in locals().items() if n not in ("self", "__class__")}
        require(not (task and classes), "give a task or classes, and not both")
        require(not isinstance(classes, str), 'classes is a list, such as ["median", "blur"]')
        taken = InputSpec(channels=3 if colour else 1, patch_size=parse_size(patch_size))
        super().__init__("", Task.parse(task, first, then, classes), taken)
        folders = [images] if isinstance(images, str | os.PathLike) else list(images or ())
        check_formats = not allow_format_cue
        if pristine is not None and manipulated is not None and not folders:
            require(
                not (task or classes), "two folders are the classes already; leave the task out"
            )
            folders = [pristine, manipulated]
            groups = [list_pairs(pristine, manipulated, self.skipped, check_formats=check_formats)]
        else:
            require(
                folders and pristine is None and manipulated is None,
                "give a folder of images and a task, or both a pristine and a manipulated folder",
            )
            if task or classes:
                groups = list_photos(folders, self.skipped, len(self.classes))
            else:
                sets = [
                    list_labelled(f, self.skipped, check_formats=check_formats) for f in folders
                ]
                require(all(sets), "name the manipulation to detect, such as --task median")
                groups = [group for image_set in sets for group in image_set]
        require(np.size(draws) in (1, len(groups)), "draws is one number, or one for each folder")
        for group, count in zip(groups, np.broadcast_to(draws, len(groups)), strict=True):
            for source in group:
                source.draws = int(count)
        roots = [Path(folder).resolve() for folder in folders]
        self.name = "+".join(dict.fromkeys((r.parent if r.is_file() else r).name for r in roots))
        self.files = [path for group in groups for source in group for path in source.files]
        self.files += self.skipped.reasons

        parts = split_sources(_with_distinct_names(groups), split)
        if test_only:
            parts |= {"train": [], "validation": []}
        reader = PhotoReader(self.task, self.input, seed)
        Loader(self, reader, roots, pool_megabytes * 2**20, held_out_patches).fill(parts, split)


def _with_distinct_names(groups: list[list[Source]]) -> list[list[Source]]:
    """Names identify photos, and two folders may use the same ones."""
    if len(groups) == 1:
        return groups
    return [
        [replace(source, name=f"{number}/{source.name}") for source in group]
        for number, group in enumerate(groups, 1)
    ]
