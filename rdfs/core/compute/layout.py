"""The memory layout of a network's feature maps."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from rdfs.core.errors import first_line, is_out_of_memory
from rdfs.core.progress import going_on_without


def fast_layout(device: torch.device) -> torch.memory_format:
    """Channels-last, which cuDNN and oneDNN prefer. MPS keeps the default layout."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def lay_out(model: nn.Module, layout: torch.memory_format) -> None:
    """Convert the weights, and tell the layers that choose their output's layout themselves."""
    for weight in model.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.clone(memory_format=layout)
    for layer in model.modules():
        if hasattr(layer, "uses_fast_layout"):
            layer.uses_fast_layout = layout != torch.contiguous_format  # type: ignore[assignment]


def in_any_layout[T](model: nn.Module, work: Callable[[], T]) -> T:
    """`work()`. If it fails, our networks within `model` go on in the default layout."""
    try:
        return work()
    except RuntimeError as error:
        ours = [
            part
            for part in model.modules()
            if any(getattr(layer, "uses_fast_layout", False) for layer in part.children())
        ]
        if is_out_of_memory(error) or not ours:
            raise
        cause = first_line(error)
    for part in ours:
        lay_out(part, torch.contiguous_format)
    result = work()
    going_on_without("channels-last", cause)
    return result


@contextmanager
def borrowed_layout(layers: Iterable[nn.Conv2d], layout: torch.memory_format) -> Iterator[None]:
    """These layers compute with copies of their filters in that layout, and get their own back."""
    own = [
        (weight, weight.data)
        for layer in layers
        for weight in layer.parameters()
        if weight.ndim == 4
    ]
    try:
        for weight, data in own:
            weight.data = data.contiguous(memory_format=layout)
        yield
    finally:
        for weight, data in own:
            weight.data = data
