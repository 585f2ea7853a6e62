"""Loads detectors. Nothing in a file is run as code."""

import copy
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

from torch import nn

from rdfs import checkpoints
from rdfs.core.compute.devices import DeviceLike, pick_device, seeded, with_gradients
from rdfs.core.disk.files import PathLike
from rdfs.core.disk.tensor_files import PlainWeightsError, read_tensors
from rdfs.core.errors import InputError, UsageError, unknown_name
from rdfs.core.settings import build
from rdfs.models import format_1
from rdfs.models.detector import Detector
from rdfs.models.info import FORMAT_VERSION, MAX_FILE_GIGABYTES, DetectorInfo
from rdfs.models.own.weights import load_weights
from rdfs.models.own.wrapping import module_from, wrap
from rdfs.models.registry import KINDS, STORED_ONLY
from rdfs.models.stored import Code, StoredDetector


def load(
    source: PathLike, *, model: Code | Sequence[Code] | None = None, device: DeviceLike = "cpu"
) -> Detector:
    """Load a pretrained detector by name, or one from a file.

    Args:
        source: a name that `rdfs list` shows, or a file that `Detector.save` wrote. With `model`,
            also a plain state dict, alone or inside a training checkpoint.
        model: for a network of your own, its code: a module, or `"package.module:factory"`.
            A built-in network needs none, and ignores it. A composite of several networks of
            your own takes a list, in the order of its members.
        device: where to put it; `None` picks the best one present.

    Returns:
        The detector, in eval mode.

    Example:
        >>> load("bsnet-median").info.task
        'median:5'
    """
    target, path = pick_device(device), locate(source)
    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"cannot load {path}: attacks need a torch module; convert it, as with onnx2torch, "
            "and give that to rdfs.wrap"
        )
    if path.is_file() and path.stat().st_size > MAX_FILE_GIGABYTES * 10**9:
        raise InputError(f"cannot load {path}: it is over the limit of {MAX_FILE_GIGABYTES} GB")
    # Building the user's layers draws numbers, which must not move the caller's generator.
    with with_gradients(), seeded(0):
        try:
            tensors, fields = read_tensors(path)
        except PlainWeightsError:
            if not isinstance(model, str | nn.Module):
                raise
            return _from_plain_weights(path, model).to(target).eval()
        version, aliases = _pop_version(path, fields), {}
        if version == 1:
            fields, aliases = format_1.upgraded_metadata(fields), format_1.ALIASES
            tensors = format_1.upgraded_tensors(tensors)
        try:
            info = build(DetectorInfo, fields, "its metadata is damaged")
        except UsageError as error:
            raise InputError(f"cannot load {path}: {error}") from None
        codes: Any = iter(model) if isinstance(model, list | tuple) else repeat(model)
        kinds = KINDS | STORED_ONLY
        return StoredDetector(path, info, tensors, kinds, codes, target, aliases).restored()


def _from_plain_weights(path: Path, model: Code) -> Detector:
    detector = wrap(module_from(model) if isinstance(model, str) else copy.deepcopy(model))
    load_weights(detector, path)
    return detector


def locate(source: PathLike) -> Path:
    """The file that `source` stands for. A pretrained name wins; `./median` means the file."""
    pretrained = checkpoints.files()
    if isinstance(source, str) and source in pretrained:
        return pretrained[source]
    path = Path(source)
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise UsageError(unknown_name("file or pretrained detector", path.name, pretrained))
    return path


def _pop_version(path: Path, header: dict[str, Any]) -> int:
    version = header.pop("format", None)
    if not isinstance(version, int):
        raise InputError(f"cannot load {path}: it is not a detector")
    if version > FORMAT_VERSION:
        raise InputError(f"cannot load {path}: its format {version} is newer; upgrade rdfs")
    header.pop("threshold", None)  # A copy, for people; the tensors hold the one in force.
    return version
