"""The user's own networks as detectors."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from rdfs.core.compute.devices import device_of, exact_evaluation, seeded
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import ModelError, UsageError, require
from rdfs.core.plugins import import_reference
from rdfs.core.specs import InputSpec
from rdfs.models.detector import Detector, FeatureDetector, PlainDetector
from rdfs.models.info import DetectorInfo
from rdfs.models.kind import Kind
from rdfs.models.stored import StoredDetector


class OwnNetwork(Kind):
    """Your own network. Its file holds only the weights, so loading needs your code."""

    needs_code = True
    why_no_features = (
        "this network has no feature layer to select from; make it with "
        "rdfs.wrap(features=..., head=...)"
    )

    def build(self, info: DetectorInfo) -> Detector:
        raise UsageError("name your own network as package.module:factory")

    def restore(self, stored: StoredDetector) -> Detector:
        code = stored.next_code()
        detector = from_factory(code) if isinstance(code, str) else copy.deepcopy(wrap(code))
        detector.info = stored.info
        with torch.device("meta"):
            stored.check_fits(stored.with_defences(detector))
        return stored.with_defences(detector)

    def configure(
        self, detector: Detector, data: InputSpec, settings: Mapping[str, Any]
    ) -> tuple[Detector, Mapping[str, Any]]:
        taken = replace(detector.info.input, patch_size=data.patch_size)
        detector.info = replace(detector.info, input=taken)
        return super().configure(detector, data, settings)

    def fingerprint(self, detector: Detector) -> str:
        """Its answers count too, for what no attribute shows, such as a helper in another file."""
        device, images = device_of(detector), detector.info.input.probe(2)
        images[1] = 0.5 + images[1] / 50
        with torch.no_grad(), exact_evaluation(detector), seeded(0, device):
            # Rounded, so that another number of threads seldom makes a difference.
            answers = detector(images.to(device)).bfloat16()
        return fingerprint(super().fingerprint(detector), answers)


OWN_NAME, OWN = "custom", OwnNetwork()


def wrap(
    module: nn.Module | None = None,
    *,
    features: nn.Module | None = None,
    head: nn.Module | None = None,
    patch_size: int | None = 64,
) -> Detector:
    """Make a detector of your own network, which takes N×1×P×P in [0, 1] and gives logits.

    Args:
        module: the whole network. A detector is returned as it is.
        features, head: the network in two parts, in place of `module`. Only then can it take a key.
        patch_size: P, the side of the squares that photos are cut into.

    Returns:
        A detector that shares the network's weights.

    Example:
        >>> mine = rdfs.wrap(features=nn.Flatten(), head=nn.Linear(64 * 64, 1))
        >>> mine(torch.rand(3, 1, 64, 64)).shape
        torch.Size([3, 2])
    """
    usage = "wrap takes either one module, or both features= and head="
    if module is not None:
        require(isinstance(module, nn.Module) and features is None and head is None, usage)
        if isinstance(inner := _unwrapped(module), Detector):
            return inner
    info = DetectorInfo(OWN_NAME, input=InputSpec(patch_size=patch_size))
    if module is not None:
        return PlainDetector(module, info, OWN)
    if not (isinstance(features, nn.Module) and isinstance(head, nn.Module)):
        raise UsageError(usage)
    return FeatureDetector(features, head, info, OWN)


def from_factory(reference: str, patch_size: int | None = 64) -> Detector:
    """The network that `package.module:factory` returns."""
    model = import_reference(reference)()
    if not isinstance(model, nn.Module):
        raise ModelError(f"{reference} returned {type(model).__name__}, not a torch module")
    return wrap(model, patch_size=patch_size)


def _unwrapped(module: nn.Module) -> nn.Module:
    """What `DataParallel`, `DistributedDataParallel` or `torch.compile` was given."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else _unwrapped(compiled)
