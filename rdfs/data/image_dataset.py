"""The data set of images whose classes are given."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch.utils.data

from rdfs.core.classes import OutputSpec
from rdfs.core.disk.files import PathLike
from rdfs.core.errors import InputError, require
from rdfs.core.settings import NonNegativeInt, PositiveInt, checked
from rdfs.core.specs import InputSpec, parse_size
from rdfs.data import listings
from rdfs.data.base import Dataset
from rdfs.data.cropping import PhotoReader
from rdfs.data.listings import Item
from rdfs.data.loading import Loader
from rdfs.data.patch_dataset import DEFAULT_POOL_MEGABYTES
from rdfs.data.scenes import Parts
from rdfs.data.sources import Source, read_headers, refuse_cues
from rdfs.data.split import DEFAULT_SPLIT, PARTS, Split, split_sources
from rdfs.data.torch_items import TorchItems
from rdfs.imaging.finding import natural_order
from rdfs.imaging.tasks import OperationLike, Task

_DEFAULT_SIZE = 224
# Where the parts are given but validation is not, it is cut from training in these shares.
_WITH_VALIDATION = (88, 12, 0)


class ImageDataset(Dataset):
    """Images with their classes, split by scene. One image is one sample.

    Args:
        images: a folder with a folder for each class, and perhaps `train`, `val` and `test` above
            those; a CSV file with the columns `path` and `class`, and perhaps `part` and `group`;
            (path, class) pairs; a mapping from each class to its folder; or a torch `Dataset`.
        size: the side of the square that each image is resized to. The default is 224.
        patch_size: cut the images into patches instead, as camera models need.
        colour: keep three channels.
        classes: the names of classes that are given as numbers.
        pristine: the class of untouched images, if its name does not say so.
        split: as in `PatchDataset`. Parts that `images` gives are kept as they are.
        then: processing of every image, before it is resized.
        seed, pool_megabytes, held_out_patches: as in `PatchDataset`. The last two bound patches.
        allow_format_cue: accept classes that differ in file format, JPEG quality or size.

    Attributes:
        classes: their names, with the pristine one first.
    """

    def __init__(
        self,
        images: PathLike | Mapping[str, PathLike] | Iterable[Any] | torch.utils.data.Dataset,
        size: int | None = None,
        *,
        patch_size: int | None = None,
        colour: bool = True,
        classes: Sequence[str] = (),
        pristine: str | None = None,
        split: Split = DEFAULT_SPLIT,
        then: OperationLike = None,
        seed: int = 0,
        pool_megabytes: int = DEFAULT_POOL_MEGABYTES,
        held_out_patches: int = 20_000,
        allow_format_cue: bool = False,
    ) -> None:
        checked("seed", seed, NonNegativeInt)
        checked("pool_megabytes", pool_megabytes, PositiveInt)
        checked("held_out_patches", held_out_patches, PositiveInt)
        self._arguments = {n: v for n, v in locals().items() if n not in ("self", "__class__")}
        size = _DEFAULT_SIZE if size is None and not patch_size else size
        taken = InputSpec(channels=3 if colour else 1, size=size, patch_size=parse_size(patch_size))
        super().__init__(type(images).__name__, Task.parse(None, None, then), taken)
        if isinstance(images, torch.utils.data.Dataset):
            samples = TorchItems(images)
            items, decode, root = samples.items(), samples.decode, Path()
            classes = classes or samples.classes
        else:
            items, decode = _listed(images), None
            root = Path(os.path.commonpath([item.path.absolute().parent for item in items]))
            self.name, self.files = root.resolve().name, [item.path for item in items]
        labels = self._find_classes(items, classes, pristine)
        if not decode:
            items = self._readable(items, labels, root, check_cues=not allow_format_cue)
        parts, rule = _split(items, labels, None if decode else root, split)
        reader = PhotoReader(self.task, taken, seed, decode)
        loader = Loader(self, reader, [root.resolve()], pool_megabytes * 2**20, held_out_patches)
        loader.fill(parts, rule)

    def _find_classes(
        self, items: Sequence[Item], classes: Sequence[str], pristine: str | None
    ) -> dict[str, int]:
        """Sets `output`, and returns the number of each label as the items spell it."""
        found = sorted({item.label for item in items}, key=natural_order)
        numbered = dict(zip(map(str, range(len(classes))), classes, strict=True))
        names = {label: numbered.get(label, label) for label in found}
        # In a table, "Real" and "real" are one class.
        distinct = classes or [*{name.casefold(): name for name in names.values()}.values()]
        if len(distinct) < 2:
            raise InputError(f"{self.name} has only the class {distinct[0]}; it needs two or more")
        given = OutputSpec.named(distinct, pristine)
        order = sorted(range(len(distinct)), key=lambda index: index != given.pristine)
        self.output = OutputSpec(
            classes=tuple(distinct[index] for index in order),
            pristine=None if given.pristine is None else 0,
        )
        labels = {label: self.output.index_of(name) for label, name in names.items()}
        self._require_each_class(labels.values())
        return labels

    def _require_each_class(self, labels: Iterable[int]) -> None:
        if empty := {*range(len(self.classes))} - {*labels}:
            raise InputError(f"the class {self.classes[min(empty)]} has no readable images")

    def _readable(
        self, items: Sequence[Item], labels: Mapping[str, int], root: Path, *, check_cues: bool
    ) -> list[Item]:
        first: dict[Path, Item] = {}
        for item in items:
            known = first.setdefault(item.path.absolute(), item)
            if labels[known.label] != labels[item.label]:
                raise InputError(f"{item.path} is listed as both {known.label} and {item.label}")
        headers = read_headers(root, self.skipped, [item.path for item in first.values()])
        readable = [item for item in first.values() if item.path in headers]
        stored = defaultdict(list)
        for item in readable:
            stored[labels[item.label]].append(headers[item.path])
        self._require_each_class(stored)
        if check_cues:
            by_class = [stored[label] for label in range(len(self.classes))]
            refuse_cues(self.classes, by_class, sizes=bool(self.input.size))
        return readable


def _listed(images: Any) -> list[Item]:
    if isinstance(images, str | os.PathLike):
        read = listings.from_table if listings.is_table(images) else listings.from_folder
        return read(Path(images))
    require(isinstance(images, Iterable), "images is a folder, a CSV file, pairs or a Dataset")
    is_mapping = isinstance(images, Mapping)
    items = listings.from_folders(images) if is_mapping else listings.from_pairs(images)
    require(items, "no images were given")
    return items


def _split(
    items: Sequence[Item], labels: Mapping[str, int], root: Path | None, split: Split
) -> tuple[Parts, Split]:
    """The parts, and the rule for a scene that lies in several of them."""
    given: Parts = defaultdict(list)
    for item in items:
        name = item.path.absolute().relative_to(root) if root else item.path
        files: dict[Path, tuple[int, ...]] = {item.path: (labels[item.label],)}
        given[item.part].append(Source(name.as_posix(), files, group=item.group))
    if len(given) == 1:  # One part alone says nothing of a split.
        return split_sources([*given.values()], split), split
    if not given["test"]:
        given["test"], given["validation"] = given["validation"], []
    if not isinstance(split, Mapping) and not any(split[:2]):  # The caller will only measure.
        return {"train": [], "validation": [], "test": given["test"]}, {}
    if not given["validation"]:
        given |= split_sources([given["train"]], _WITH_VALIDATION) | {"test": given["test"]}
    return {part: given[part] for part in PARTS}, {}
