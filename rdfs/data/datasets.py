"""Opens the data set that suits a detector."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from rdfs.core.classes import CLASS_NAMES, OutputSpec, is_pristine_name
from rdfs.core.disk.files import PathLike
from rdfs.core.errors import UsageError, require
from rdfs.core.specs import InputSpec
from rdfs.data.base import Dataset
from rdfs.data.face_pair_dataset import FacePairDataset
from rdfs.data.image_dataset import ImageDataset
from rdfs.data.layouts import labelled_groups
from rdfs.data.listings import names_its_classes
from rdfs.data.patch_dataset import PatchDataset
from rdfs.data.split import DEFAULT_SPLIT
from rdfs.imaging.tasks import OperationLike, recorded

# Data set options for measuring on a whole folder.
TEST_ONLY: dict[str, Any] = {"split": (0, 0, 1), "held_out_patches": 40_000}
# Labelled images are resized to this for a detector that takes any size.
SIZE_IF_ANY = 256


class TrainedOn(Protocol):
    """What a detector's `info` says of its data."""

    @property
    def input(self) -> InputSpec: ...
    @property
    def output(self) -> OutputSpec: ...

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
    if images is not None and not task:
        has_classes = names_its_classes(images, needs_pristine=info.task is not None)
        # This walks the whole folder, so it is asked only where the answer matters.
        is_splicing_set = (has_classes or info.task is None) and labelled_groups(images)
        if has_classes and not is_splicing_set:
            options["by_folder"] = True
            if info.output.pristine is not None and not info.output.is_unnamed:
                options["pristine_class"] = info.output.classes[info.output.pristine]
        elif not (is_splicing_set and info.task is None):
            task = recorded(info.task, "--task")
    if images is not None:
        first = first or recorded(info.first, "--first")
        then = then or recorded(info.then, "--then")
    return open_dataset(input or info.input, images, task, first=first, then=then, **options)


def open_dataset(
    input: InputSpec, images: PathLike | None, task: OperationLike, **options: Any
) -> Dataset:
    """The data set that gives such images, from the arguments of any data set."""
    return _OPENERS[input.content](input, images, task, **options)


def _pixels(
    input: InputSpec,
    images: PathLike | None,
    task: OperationLike,
    faces: PathLike | None = None,
    by_folder: bool = False,
    pristine_class: str | None = None,
    **options: Any,
) -> Dataset:
    require(faces is None, "face boxes are for the model illuminant-knn")
    require(not (task and by_folder), "the folders are the classes already; leave the task out")
    colour, source = input.channels == 3, _labelled_images(input, images, by_folder, options)
    if task or source is None:
        return PatchDataset(images, task, colour=colour, patch_size=input.side, **options)
    for name in ("pristine", "manipulated", "draws"):
        options.pop(name, None)
    options["then"] = [step for step in (options.pop("first", None), options.get("then")) if step]
    if pristine_class and not is_pristine_name(pristine_class):
        options["pristine"] = pristine_class
    size = None if input.patch_size else input.size or SIZE_IF_ANY
    return ImageDataset(source, size, patch_size=input.patch_size, colour=colour, **options)


def _labelled_images(
    input: InputSpec, images: PathLike | None, by_folder: bool, options: Mapping[str, Any]
) -> Any:
    """What an `ImageDataset` is to read; or `None` if the arguments are for patches."""
    folders = {name: options.get(name) for name in CLASS_NAMES}
    if any(folders.values()):
        return folders if input.size and all(folders.values()) and images is None else None
    if images is None or by_folder or input.size:
        return images
    is_labelled = names_its_classes(images, needs_pristine=True) and not labelled_groups(images)
    return images if is_labelled else None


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


_OPENERS: dict[str, Callable[..., Dataset]] = {"pixels": _pixels, "face pairs": _face_pairs}
