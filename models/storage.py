"""Loads detectors. A file holds only numbers and JSON, and names no code to run."""

import copy
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rdfs import checkpoints
from rdfs.compute.devices import DeviceLike, pick_device, with_gradients
from rdfs.compute.layout import fast_layout
from rdfs.disk.files import PathLike
from rdfs.disk.tensor_files import read_tensors
from rdfs.errors import InputError, UsageError, require, unknown_name
from rdfs.models.classical.learner import FittedHead
from rdfs.models.classical.one_and_a_half import OneAndAHalf
from rdfs.models.classical.registry import CLASSICAL
from rdfs.models.composite import Composition, combine, width_of
from rdfs.models.detector import Detector, ThresholdedHead, wrap
from rdfs.models.heads import KeyedHead
from rdfs.models.info import COMPOSITE, CUSTOM, FORMAT_VERSION, MOST_FILE_GIGABYTES, DetectorInfo
from rdfs.models.layers import with_resampled_input
from rdfs.models.meta import allocate, shapes_only
from rdfs.models.registry import ARCHITECTURES, assemble, create
from rdfs.settings import build

Tensors = dict[str, Tensor]
Code = nn.Module | str

_LEAST_PATCH = 32


class _NeedsCode(UsageError):
    """The mistake is the caller's, and the file is sound."""


def load(
    source: PathLike, *, model: Code | Sequence[Code] | None = None, device: DeviceLike = "cpu"
) -> Detector:
    """A pretrained detector by name, or one from a file, in eval mode.

    Args:
        model: for a network of your own, its code: a module, or `"package.module:factory"`.
            A built-in network needs none, and ignores it. A composite of several networks of
            your own takes a list, in the order of its members.
        device: where to put it; `None` picks the best one present.
    """
    target = pick_device(device)
    path = locate(source)
    if path.is_file() and path.stat().st_size > MOST_FILE_GIGABYTES * 10**9:
        raise InputError(f"cannot load {path}: it is over the limit of {MOST_FILE_GIGABYTES} GB")
    with with_gradients():
        tensors, header = read_tensors(path)
        codes = iter(model) if isinstance(model, list | tuple) else repeat(model)
        return _restore(path, _read_info(path, header), tensors, codes, target)


def _restore(
    path: Path,
    info: DetectorInfo,
    tensors: Tensors,
    codes: Iterator[Any],
    target: torch.device,
) -> Detector:
    try:
        if info.architecture == COMPOSITE:
            detector = _composite(path, info, tensors, codes, target)
        elif info.architecture in CLASSICAL:
            detector = _classical(info, tensors)
        else:
            detector = _skeleton(path, info, codes)
    except UsageError as error:
        if info.architecture == CUSTOM or isinstance(error, _NeedsCode):
            raise
        raise InputError(f"cannot load {path}: {error}") from None
    _fill(path, detector, tensors)
    if info.architecture in ARCHITECTURES:
        detector.to(memory_format=fast_layout(target))  # type: ignore[call-overload]
    if isinstance(head := detector.head.layers, KeyedHead):
        detector.features.requires_grad_(False)
        if head.indices.min() < 0 or head.indices.max() >= width_of(detector):
            raise InputError(f"cannot load {path}: its head selects features that do not exist")
    return detector.to(target).eval()


def locate(source: PathLike) -> Path:
    """The file that `source` stands for. A pretrained name wins; `./median` means the file."""
    pretrained = checkpoints.files()
    if isinstance(source, str) and source in pretrained:
        return pretrained[source]
    path = Path(source)
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise UsageError(unknown_name("file or pretrained detector", path.name, pretrained))
    return path


def _read_info(path: Path, header: dict[str, Any]) -> DetectorInfo:
    version = header.pop("format", None)
    if not isinstance(version, int):
        raise InputError(f"cannot load {path}: it is not a detector")
    if version > FORMAT_VERSION:
        raise InputError(f"cannot load {path}: its format {version} is newer; upgrade rdfs")
    header.pop("threshold", None)  # A copy, for people; the head holds the one in force.
    if isinstance(header.get("data"), dict):
        header["seen_signatures"] = header["data"].pop("signatures", ())
    try:
        return build(DetectorInfo, header, "its metadata is damaged")
    except UsageError as error:
        raise InputError(f"cannot load {path}: {error}") from None


def _skeleton(path: Path, info: DetectorInfo, codes: Iterator[Any]) -> Detector:
    """The right layers. Ours are on the meta device, so metadata cannot claim memory."""
    if info.architecture == CUSTOM:
        if (model := next(codes, None)) is None:
            raise _NeedsCode(
                f"{path} holds your own network's weights; supply its code with "
                "--model package.module:factory, or model= in Python"
            )
        detector = create(model) if isinstance(model, str) else copy.deepcopy(wrap(model))
    else:
        require(info.patch_size >= _LEAST_PATCH, f"a network needs {_LEAST_PATCH} pixels a side")
        with shapes_only():
            detector = assemble(info)
    if shape := info.protection:
        with shapes_only():
            detector.head = ThresholdedHead(KeyedHead(shape.k, shape.hidden, shape.votes))
    detector.features = with_resampled_input(detector.features, info.input_scale)
    detector.info = info
    return detector


def _classical(info: DetectorInfo, tensors: Tensors) -> Detector:
    """Its head has the sizes that fitting gave it, so it is made from the file's own tensors."""
    family, learner = CLASSICAL[info.architecture].parts(info.settings)
    head = FittedHead(learner, _under(tensors, "head.layers."), family.count)
    return Detector(family.layer(), head, info)


def _composite(
    path: Path,
    info: DetectorInfo,
    tensors: Tensors,
    codes: Iterator[Any],
    target: torch.device,
) -> Detector:
    composition, members = build(Composition, info.settings, "its metadata is damaged"), []
    for number, fields in enumerate(composition.members):
        own = _under(tensors, f"features.members.{number}.", "features.")
        own |= _under(tensors, f"head.layers.members.{number}.", "head.")
        require(own, "a member has no weights")
        member = build(DetectorInfo, fields, "its metadata is damaged")
        members.append(_restore(path, member, own, codes, target))
    head = None
    secret = torch.zeros(32, dtype=torch.uint8) if composition.rule == "switch" else None
    if composition.rule == "one-and-a-half":
        head = FittedHead(OneAndAHalf(), _under(tensors, "head.layers.own."), width_of(members[0]))
    detector = combine(members, composition.rule, secret=secret, head=head)
    require(detector.info.patch_size == info.patch_size, "its members take another patch size")
    detector.info = info
    return detector


def _under(tensors: Tensors, prefix: str, new_prefix: str = "") -> Tensors:
    # Copies, as the tensors are mapped from a file that may be replaced while they are in use.
    return {
        new_prefix + name.removeprefix(prefix): tensor.clone()
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def _kind(tensor: Tensor) -> object:
    return "float" if tensor.is_floating_point() and tensor.itemsize > 1 else tensor.dtype


def _renamed_like(expected: Tensors, tensors: Tensors) -> Tensors:
    """`DataParallel` and `torch.compile` add to the names of weights, on either side."""

    def plain(name: str) -> str:
        return ".".join(part for part in name.split(".") if part not in ("module", "_orig_mod"))

    names = {plain(name): name for name in expected}
    renamed = {names.get(plain(name), name): tensor for name, tensor in tensors.items()}
    return renamed if renamed.keys() == expected.keys() != tensors.keys() else tensors


def _fill(path: Path, detector: Detector, tensors: Tensors) -> None:
    expected = detector.state_dict()
    tensors = _renamed_like(expected, tensors)
    for name in sorted({*expected, *tensors}):
        shapes = [tuple(each[name].shape) if name in each else None for each in (tensors, expected)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"cannot load {path}: its weights do not fit the network; "
                f"{name} has shape {shapes[0]} in the file and {shapes[1]} in the network"
            )
        if _kind(tensors[name]) != _kind(expected[name]):
            raise InputError(f"cannot load {path}: {name} cannot be of type {tensors[name].dtype}")
        if tensors[name].isnan().any():
            raise InputError(f"cannot load {path}: {name} holds NaN, so the file is damaged")
    allocate(detector)
    detector.load_state_dict(tensors)
