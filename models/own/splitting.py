"""Splits a network after a named layer, without knowing how its `forward` is written."""

import difflib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from rdfs.core.compute.batches import batch_size_for
from rdfs.core.compute.devices import device_of, evaluating, exact_evaluation, seeded
from rdfs.core.compute.logits import LogitReader, call
from rdfs.core.errors import ModelError, UsageError, first_line
from rdfs.models.detector import FeatureDetector
from rdfs.models.info import DetectorInfo

if TYPE_CHECKING:
    from rdfs.models.kind import Kind


def layer_named(network: nn.Module, name: str) -> nn.Module:
    layers = {path: layer for path, layer in network.named_modules() if path}
    if name in layers:
        return layers[name]
    pools = [path for path, layer in layers.items() if "pool" in type(layer).__name__.lower()]
    last = [path for path, _ in network.named_children()][-4:-1]
    likely = dict.fromkeys([*difflib.get_close_matches(name, layers), *pools[-2:], *last])
    raise UsageError(
        f"the network has no layer {name!r}; likely ones: {', '.join(likely or layers)}"
    )


class SplitDetector(FeatureDetector):
    """A user's network, whose features are what one of its layers gives."""

    def __init__(
        self, network: nn.Module, layer: nn.Module, info: DetectorInfo, kind: "Kind"
    ) -> None:
        before = _UpTo(network, layer)
        super().__init__(before, _After(before, info.input.probe().shape[1:]), info, kind)
        self._read = LogitReader()
        self._require_clean_split()

    def logits(self, images: Tensor) -> Tensor:
        # In one pass, where the two parts would take nearly two.
        return self.head.decide(self._read(self.features.get_submodule("module"), images))

    def from_features(self, features: Tensor) -> Tensor:
        # The head runs the whole network, so it needs batches as images do.
        size = batch_size_for(features.device, self.info.input.values)
        return torch.cat([self.head(batch) for batch in features.split(size)])

    def _require_clean_split(self) -> None:
        name, images = self.info.settings["features"], self.info.input.probe(2)
        try:
            with torch.no_grad(), exact_evaluation(self), seeded(0, device_of(self)):
                whole, again, parts = self(images), self(images), self.head(self.extract(images))
        except RuntimeError as error:
            raise ModelError(
                f"the network fails on {self.info.input}; check size=: {first_line(error)}"
            ) from error
        tolerance = 1e-3 * (1 + whole.abs().max())
        if (whole - again).abs().max() <= tolerance < (whole - parts).abs().max():
            raise UsageError(f"part of the network goes round the layer {name!r}; name a later one")


class _Reached(Exception):
    """Carries a layer's output out of the network."""


class _UpTo(nn.Module):
    def __init__(self, network: nn.Module, layer: nn.Module) -> None:
        super().__init__()
        # Loading ignores this name, as it does for `DataParallel`.
        self.module = network
        self.path = next(path for path, found in network.named_modules() if found is layer)

    def forward(self, images: Tensor) -> Tensor:
        def stop(output: Any) -> Any:
            if not isinstance(output, Tensor):
                raise ModelError(f"the layer gives a {type(output).__name__}; name one of tensors")
            raise _Reached(output.flatten(1))

        try:
            self.run(images, stop)
        except _Reached as reached:
            return reached.args[0]
        raise ModelError("the network never runs the layer that features= names")

    def run(self, images: Tensor, change: Callable[[Any], Any]) -> Any:
        """The network's output, when the layer's first output is passed through `change`."""

        def once(layer: nn.Module, inputs: Any, output: Any) -> Any:
            hook.remove()
            return change(output)

        with self.module.get_submodule(self.path).register_forward_hook(once) as hook:
            return call(self.module, images, copy=False)


class _After(nn.Module):
    """Runs the network on blank images, with the features in place of what the layer gives."""

    def __init__(self, before: _UpTo, shape: torch.Size) -> None:
        super().__init__()
        # In a list, so that the weights belong to the features alone and are stored once.
        self._before, self.shape = [before], shape

    def forward(self, features: Tensor) -> Any:
        (before,), blank = self._before, features.new_zeros(len(features), *self.shape)
        with evaluating(before):
            return before.run(blank, lambda own: features.to(own).reshape(own.shape).clone())
