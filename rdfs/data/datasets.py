"""Opens the data set that suits a detector."""

from collections.abc import Callable
from typing import Any, Protocol

from rdfs.core.disk.files import PathLike
from rdfs.core.errors import UsageError, require
from rdfs.core.specs import InputSpec
from rdfs.data.base import Dataset
from rdfs.data.face_pair_dataset import FacePairDataset
from rdfs.data.layouts import labelled_groups
from rdfs.data.patch_dataset import PatchDataset
from rdfs.data.split import DEFAULT_SPLIT
from rdfs.imaging.tasks import OperationLike, recorded

# Data set options for measuring on a whole folder.
TEST_ONLY: dict[str, Any] = {"split": (0, 0, 1), "held_out_patches": 40_000}


class TrainedOn(Protocol):
    """What a detector's `info` says of its data."""

    @property
    def input(self) -> InputSpec: ...
    @property
    def task(self) -> str | None: ...
    @property
    def first(self) -> str: ...
    @property
    def then(self) -> str: ...


def dataset_like(
    info: TrainedOn,
    images: PathLike | None,
    task: OperationLike = None,
    *,
    first: OperationLike = None,
    then: OperationLike = None,
    input: InputSpec | None = None,
    **options: Any,
) -> Dataset:
    """A data set that is made as a detector's own was, except where told otherwise."""
    if images is not None:
        if not (task or (info.task is None and labelled_groups(images))):
            task = recorded(info.task, "--task")
        first = first or recorded(info.first, "--first")
        then = then or recorded(info.then, "--then")
    return open_dataset(input or info.input, images, task, first=first, then=then, **options)


def open_dataset(
    input: InputSpec, images: PathLike | None, task: OperationLike, **options: Any
) -> Dataset:
    """The data set that gives such images, from the arguments of any data set."""
    return _OPENERS[input.content](input, images, task, **options)


def _patches(
    input: InputSpec,
    images: PathLike | None,
    task: OperationLike,
    faces: PathLike | None = None,
    **options: Any,
) -> Dataset:
    require(faces is None, "face boxes are for the model illuminant-knn")
    return PatchDataset(images, task, patch_size=input.patch_size, **options)


def _face_pairs(
    input: InputSpec,
    images: PathLike | None,
    task: OperationLike,
    faces: PathLike | None = None,
    **options: Any,
) -> Dataset:
    steps = (task, options.get("first"), options.get("then"))
    if images is None or any(step not in (None, "none") for step in steps):
        raise UsageError("illuminant-knn takes one DSO-1 style folder, and no task")
    return FacePairDataset(images, faces, split=options.get("split", DEFAULT_SPLIT))


_OPENERS: dict[str, Callable[..., Dataset]] = {"pixels": _patches, "face pairs": _face_pairs}
