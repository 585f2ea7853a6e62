"""What tells one model, or attack, from another, so that cached results are never shared."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.compute.devices import device_of, exact_evaluation, seeded
from rdfs.disk.tensor_files import fingerprint
from rdfs.imaging.tiling import least_side
from rdfs.models.detector import Detector
from rdfs.models.info import CUSTOM

_LIBRARIES = ("rdfs", "torch", "torchvision", "numpy", "builtins")
_MODULE_INTERNALS = set(vars(nn.Module())) - {"_modules", "_parameters", "_buffers"}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
# Deeper than this, an attribute leads into a logger or a trainer, and not into the computation.
_MAX_DEPTH = 6


def identity_of(detector: Detector) -> str:
    """Changes with the detector's weights, layers, attributes and code, and with its answers."""
    infos = [module.info for module in detector.modules() if isinstance(module, Detector)]
    members = [member for info in infos for member in info.settings.get("members", ())]
    is_own = detector.info.architecture == CUSTOM or CUSTOM in repr(members)
    return fingerprint(description_of(detector), _answers(detector) if is_own else None)


def _answers(detector: Detector) -> Tensor:
    """Logits of fixed images, for what no attribute shows, such as a helper in another file."""
    side, device = least_side(detector.info.patch_size), device_of(detector)
    noise = torch.rand(2, 1, side, side, generator=torch.Generator().manual_seed(0))
    noise[1] = 0.5 + noise[1] / 50
    with torch.no_grad(), exact_evaluation(detector), seeded(0, device):
        # Rounded, so that another number of threads seldom makes a difference.
        return detector(noise.to(device)).bfloat16()


def description_of(value: Any) -> str:
    """A fingerprint of any object's contents, which is the same in another process."""
    return _Describer().describe(value, 0)


class _Describer:
    def __init__(self) -> None:
        # Each object is kept, or another could get its `id`.
        self._seen: dict[int, tuple[Any, str]] = {}

    def describe(self, value: Any, depth: int) -> str:
        if value is None or isinstance(value, str | bytes | int | float | torch.dtype):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, "a cycle")
            depth = 0 if isinstance(value, nn.Module) else depth + 1
            parts = self._parts(value) if depth <= _MAX_DEPTH else []
            if isinstance(value, Tensor):
                text = fingerprint(value, value.requires_grad)
            elif isinstance(value, set | frozenset):
                text = fingerprint(*sorted(self.describe(item, depth) for item in value))
            else:
                text = fingerprint(type(value).__name__, *(self.describe(p, depth) for p in parts))
            self._seen[id(value)] = (value, text)
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        match value:
            case Tensor() | set() | frozenset() | torch.device():
                return []
            case np.ndarray() | np.generic():
                return [str(value.dtype), value.shape, value.tobytes()]
            case Mapping():
                return [*value.keys(), *value.values()]
            case list() | tuple():
                return [*value]
            case partial():
                return [value.func, value.args, value.keywords]
            case MethodType():
                return [value.__func__, value.__self__]
            case CodeType():
                return [value.co_code, value.co_names, *value.co_consts]
            case ModuleType():
                return [value.__name__]
            case FunctionType() if not _is_library(value):
                return _function_parts(value)
            case type() if not _is_library(value):
                own = {name: v for name, v in vars(value).items() if _is_behaviour(name)}
                return [_source_of(value), own, *value.__bases__]
            case _ if hasattr(value, "__qualname__"):
                return [value.__qualname__]
            case _ if hasattr(value, "__dict__"):
                return [type(value), _attributes(value)]
        text = repr(value)
        return [] if " at 0x" in text else [text]


def _is_library(definition: Any) -> bool:
    return (definition.__module__ or "").partition(".")[0] in _LIBRARIES


def _is_behaviour(name: str) -> bool:
    return not name.startswith(("__", "_abc_")) or name == "__call__"


def _source_of(kind: type) -> str | None:
    # Code typed at a prompt has no source.
    with suppress(OSError, TypeError):
        return inspect.getsource(inspect.getmodule(kind) or kind)
    return None


def _function_parts(function: FunctionType) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            cells.append(cell.cell_contents)
    names = function.__code__.co_names
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *cells, *used]


def _attributes(value: Any) -> dict[str, Any]:
    attributes = dict(vars(value))
    if isinstance(value, nn.Module):
        hooks = [[*attributes.get(name, {}).values()] for name in _HOOKS]
        # These two only remember what earlier calls found out.
        ignored = {*_MODULE_INTERNALS, "_read", "uses_fast_layout"}
        attributes = {name: v for name, v in attributes.items() if name not in ignored}
        attributes["hooks"] = hooks
        if isinstance(value, torch.jit.ScriptModule):
            return {"code": getattr(value, "code", ""), "weights": value.state_dict()}
    return attributes
