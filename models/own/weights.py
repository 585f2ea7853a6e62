"""Puts a plain state dict, as torch or a training loop saved it, into a user's network."""

import argparse
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from rdfs.core.errors import InputError, first_line
from rdfs.models.detector import Detector, FeatureDetector

Name = tuple[str, ...]
# Where training loops keep the model, from the likeliest.
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net", "network", "model_state")
_WRAPPERS = ("module", "_orig_mod")
# Plain values that checkpoints hold beside the weights. None of them runs code.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
]


def load_weights(detector: Detector, path: Path) -> None:
    """Fill the network inside a freshly wrapped detector, or say what does not fit."""
    own, problems = _own_tensors(detector), []
    for stored in _state_dicts(_read(path)):
        tensors = _matched({_plain(name): tensor for name, tensor in stored.items()}, own)
        if not (problem := _misfit(tensors, own)):
            for name, tensor in tensors.items():
                own[name].copy_(tensor)
            info = detector.info
            detector.info = replace(info, settings=info.settings | {"pretrained": True})
            return
        problems.append(f"its weights do not fit the network; {problem}")
    raise InputError(f"cannot load {path}: {next(iter(problems), 'it holds no state dict')}")


def _read(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        cause = (
            "it is damaged, or holds Python objects, which can run code when opened; "
            "save only network.state_dict()"
        )
    # On a damaged file, the readers raise errors of every kind.
    except Exception as error:
        cause = getattr(error, "strerror", None) or first_line(error)
    raise InputError(f"cannot load {path}: {cause}")


def _state_dicts(content: Any, depth: int = 2) -> Iterator[Mapping[str, Tensor]]:
    if not (isinstance(content, Mapping) and content):
        return
    if all(isinstance(name, str) and isinstance(v, Tensor) for name, v in content.items()):
        yield content
    elif depth:
        for key in dict.fromkeys([*_USUAL_KEYS, *content]):
            yield from _state_dicts(content.get(key), depth - 1)


def _own_tensors(detector: Detector) -> dict[Name, Tensor]:
    """Under the names that the user's network has for them. They share its memory."""
    parts = {"": detector.network.layers} if not isinstance(detector, FeatureDetector) else {}  # type: ignore[union-attr]
    if isinstance(detector, FeatureDetector):
        parts = {"features.": detector.features, "head.": detector.head.layers}
        parts = {"": detector.features} if "features" in detector.info.settings else parts
    return {
        _plain(prefix + name): tensor
        for prefix, part in parts.items()
        for name, tensor in part.state_dict().items()  # type: ignore[union-attr]
    }


def _plain(name: str) -> Name:
    return tuple(part for part in name.split(".") if part not in _WRAPPERS)


def _matched(stored: dict[Name, Tensor], own: dict[Name, Tensor]) -> dict[Name, Tensor]:
    """The stored tensors under the network's names. Either side may have a prefix of its own."""
    best = stored
    own_prefixes = {name[:depth] for name in own for depth in range(3)}
    for prefix, under in _by_prefix(stored).items():
        # Only one side has a prefix, or else any layer would match any other.
        for added in [()] if prefix else own_prefixes:
            renamed = {added + name: tensor for name, tensor in under.items()}
            if len(renamed.keys() & own.keys()) > len(best.keys() & own.keys()):
                best = renamed
    if _misfit(best, own) and _line_up(stored, own):
        return dict(zip(own, stored.values(), strict=True))
    return best


def _by_prefix(stored: dict[Name, Tensor]) -> dict[Name, dict[Name, Tensor]]:
    groups: dict[Name, dict[Name, Tensor]] = defaultdict(dict)
    for name, tensor in stored.items():
        for depth in range(min(3, len(name))):
            groups[name[:depth]][name[depth:]] = tensor
    return groups


def _line_up(stored: dict[Name, Tensor], own: dict[Name, Tensor]) -> bool:
    """A network that was given in two parts has lost its names, but not their order."""
    in_two_parts = {name[0] for name in own} <= {"features", "head"}
    kinds = [[(name[-1], t.shape) for name, t in side.items()] for side in (stored, own)]
    return in_two_parts and kinds[0] == kinds[1]


def _misfit(tensors: dict[Name, Tensor], own: dict[Name, Tensor]) -> str | None:
    for name in {**own, **tensors}:
        found, wanted = (tuple(t[name].shape) if name in t else None for t in (tensors, own))
        if found != wanted and not (found is None and name[-1] == "num_batches_tracked"):
            return f"{'.'.join(name)} has shape {found} in the file and {wanted} in the network"
        if found is not None and tensors[name].isnan().any():
            return f"{'.'.join(name)} holds NaN"
    return None
