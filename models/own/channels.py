"""Finds out whether a network takes grey or colour, as torch would broadcast grey in silence."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rdfs.core.compute.devices import evaluating
from rdfs.core.compute.logits import call
from rdfs.core.errors import ModelError

_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "truediv")


def channels_for(network: nn.Module, said: int | None, side: int | None) -> int:
    """The channels that the user `said`, if the network takes them; by default, those it needs."""
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    tried = said or 1
    if first is None or {first.in_channels, tried} != {1, 3} or _takes(network, tried, side or 64):
        return tried
    if said:
        raise ModelError(
            f"this network takes {first.in_channels} channels, but it would get {said}; wrap it "
            f"with channels={first.in_channels}, and give it {'grey' if said == 3 else 'colour'}"
        )
    return first.in_channels


def _takes(network: nn.Module, channels: int, side: int) -> bool:
    """A network may convert its input itself, so it is watched up to its first convolution."""
    watcher = _UpToConvolution()
    with suppress(_Seen, RuntimeError, ValueError), torch.no_grad(), evaluating(network), watcher:
        call(network, torch.zeros(1, channels, side, side))
        return True
    return watcher.fits


class _Seen(Exception):
    pass


class _UpToConvolution(TorchFunctionMode):
    fits = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", "").strip("_"), kwargs or {}
        if name == "conv2d":
            function(*args, **kwargs)
            self.fits = True
            raise _Seen
        result = function(*args, **kwargs)
        if name in _ARITHMETIC and any(_was_broadcast(value, result) for value in args):
            raise _Seen
        return result


def _was_broadcast(value: Any, result: Any) -> bool:
    """A grey image became three channels, as in `(grey − mean) / std`."""
    if not (isinstance(value, Tensor) and isinstance(result, Tensor) and value.ndim == 4):
        return False
    return value.shape[1] == 1 and result.shape[1:] == (3, *value.shape[2:])
