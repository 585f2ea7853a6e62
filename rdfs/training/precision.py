"""Prepares a network for training on a device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from rdfs.core.compute.devices import fast_dtype
from rdfs.core.compute.layout import lay_out
from rdfs.core.compute.precision import exact_float32, float32_until_first_layer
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
            # Its first child too, as `features` may be called without the detector.
            entrances = (detector, next(detector.children()))
            stack.enter_context(float32_until_first_layer(detector, entrances, device))
        yield fast_dtype(device) if mixed else torch.float32
