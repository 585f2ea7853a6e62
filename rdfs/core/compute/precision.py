"""Makes float32 mean float32, and results repeat, on a GPU. The caller's flags come back after.

Torch has two sets of TF32 flags. It refuses to read the older ones while they disagree with the
newer, and a convolution flag that was once set no longer follows the flag above it. So each flag
is changed in the way that it can be changed back.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

_cudnn: Any = torch.backends.cudnn
_matmul: Any = torch.backends.cuda.matmul
_backends: Any = torch.backends


@contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """No TF32, and only those of cuDNN's algorithms that give the same result each time."""
    with ExitStack() as undo:
        if _matmul.fp32_precision == "tf32":
            _exact_matmul(undo)
        if device.type == "cuda":
            _set(undo, _cudnn, "deterministic", True)
            _set(undo, _cudnn, "benchmark", False)
            _exact_convolutions(undo)
        yield


def allow_older_flags(error: RuntimeError) -> bool:
    """Whether this error came from reading the older cuDNN flag. If so, it can now be read.

    A model does that when it uses `torch.backends.cudnn.flags`.
    """
    if "allow_tf32" not in str(error) or _older_cudnn_flag() is not None:
        return False
    _cudnn.allow_tf32 = False
    return True


def _exact_matmul(undo: ExitStack) -> None:
    try:
        before = torch.get_float32_matmul_precision()
    except RuntimeError:  # The caller uses the newer flags.
        _set_precision(undo, _matmul, above=_cudnn)
    else:
        on_cpu = _backends.mkldnn.matmul
        undo.callback(setattr, on_cpu, "fp32_precision", on_cpu.fp32_precision)
        undo.callback(torch.set_float32_matmul_precision, before)
        torch.set_float32_matmul_precision("highest")


def _exact_convolutions(undo: ExitStack) -> None:
    if _cudnn.conv.fp32_precision != "tf32":
        return
    was_allowed = _older_cudnn_flag()
    undo.callback(_restore_older_cudnn_flag, was_allowed)
    _set_precision(undo, _cudnn, above=_backends)
    if _cudnn.conv.fp32_precision == "tf32" and was_allowed:
        _cudnn.allow_tf32 = False
    elif _cudnn.conv.fp32_precision == "tf32":
        _set(undo, _cudnn.conv, "fp32_precision", "ieee")


def _older_cudnn_flag() -> bool | None:
    try:
        return _cudnn.allow_tf32
    except RuntimeError:
        return None


def _restore_older_cudnn_flag(before: bool | None) -> None:
    if before is not None and _older_cudnn_flag() != before:
        _cudnn.allow_tf32 = before


def _set_precision(undo: ExitStack, flags: Any, above: Any) -> None:
    # A flag that is "none" reads as the one above it.
    inherited = flags.fp32_precision == above.fp32_precision
    undo.callback(setattr, flags, "fp32_precision", "none" if inherited else flags.fp32_precision)
    flags.fp32_precision = "ieee"


def _set(undo: ExitStack, flags: Any, name: str, value: object) -> None:
    undo.callback(setattr, flags, name, getattr(flags, name))
    setattr(flags, name, value)


@contextmanager
def float32_until_first_layer(
    model: nn.Module, entrances: Iterable[nn.Module], device: torch.device
) -> Iterator[None]:
    """Pauses autocast from each entrance to the end of a layer, as 16 bits blur grey levels."""
    paused = False

    def pause(*_: object) -> None:
        nonlocal paused
        paused = paused or torch.is_autocast_enabled(device.type)
        torch.set_autocast_enabled(device.type, False)

    def resume(*_: object) -> None:
        nonlocal paused
        if paused:
            torch.set_autocast_enabled(device.type, True)
        paused = False

    with ExitStack() as hooks:
        for entrance in entrances:
            hooks.enter_context(entrance.register_forward_pre_hook(pause))
        for layer in model.modules():
            if list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(resume))
        yield
