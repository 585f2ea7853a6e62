"""Prepares a network for training on a device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from rdfs.core.compute.devices import fast_dtype
from rdfs.core.compute.layout import lay_out
from rdfs.core.compute.precision import exact_float32
from rdfs.models import Detector


@contextmanager
def training_precision(
    detector: Detector, device: torch.device, *, mixed: bool
) -> Iterator[torch.dtype]:
    """Move the detector to the device. Yields the fastest type to compute in."""
    detector.to(device)
    with ExitStack() as stack:
        stack.enter_context(exact_float32(device))
        if not detector.kind.can_be_captured:
            # Others' code gets its own layout back, and later calls need no special care.
            stack.callback(lay_out, detector, torch.contiguous_format)
            stack.enter_context(_float32_until_first_layer(detector, device))
        yield fast_dtype(device) if mixed else torch.float32


@contextmanager
def _float32_until_first_layer(detector: Detector, device: torch.device) -> Iterator[None]:
    """Pause autocast until after the first layer with weights, as 16 bits blur grey levels."""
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
        # Its first child too, as `features` may be called without the detector.
        for entrance in (detector, next(detector.children())):
            hooks.enter_context(entrance.register_forward_pre_hook(pause))
        for layer in detector.modules():
            if list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(resume))
        yield
