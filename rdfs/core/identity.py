"""Describes any model or attack by its contents, so that cached results are never shared."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.core.disk.tensor_files import fingerprint

_LIBRARIES = ("rdfs", "torch", "torchvision", "numpy", "builtins")
_MODULE_INTERNALS = set(vars(nn.Module()))
# Deeper than this, an attribute leads into a logger or a trainer, and not into the computation.
_MAX_DEPTH = 6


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
    if isinstance(value, torch.fx.GraphModule):
        return {"code": value.code, "weights": value.state_dict()}
    attributes = dict(vars(value))
    if isinstance(value, nn.Module):
        # These two only remember what earlier calls found out.
        for name in ("_read", "uses_fast_layout"):
            attributes.pop(name, None)
        # Torch keeps layers, weights and hooks in dicts. A hook's key differs between processes.
        for name in _MODULE_INTERNALS & attributes.keys():
            table = attributes[name]
            attributes[name] = [*table.values()] if isinstance(table, dict) else None
    return attributes
