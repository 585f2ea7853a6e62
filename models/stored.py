"""A detector's file while it is being restored. Nothing in it is trusted."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rdfs.core.errors import InputError, UsageError, look_up, require
from rdfs.core.settings import build
from rdfs.models.detector import Detector, FeatureDetector, with_features
from rdfs.models.heads import KeyedHead
from rdfs.models.info import DetectorInfo

if TYPE_CHECKING:
    from rdfs.models.kind import Kind

Tensors = dict[str, Tensor]
# A user's network, or `package.module:factory`.
Code = nn.Module | str


class _CallersMistake(UsageError):
    """The file is sound."""


@dataclass(frozen=True)
class StoredDetector:
    """One detector's metadata and tensors: a whole file's, or a member's in a composite.

    Attributes:
        codes: the user's networks, one for each detector that needs code.
        aliases: other names that a layer may have in the file.
    """

    path: Path
    info: DetectorInfo
    tensors: Tensors
    kinds: Mapping[str, "Kind"]
    codes: Iterator[Code | None]
    device: torch.device
    aliases: Mapping[str, str]

    def restored(self) -> Detector:
        """The detector with its weights, on the device and in eval mode."""
        kind = self.kinds.get(self.info.architecture)
        try:
            detector = look_up("model", self.info.architecture, self.kinds).restore(self)
        except UsageError as error:
            if isinstance(error, _CallersMistake):
                raise
            if kind and kind.needs_code:
                raise _CallersMistake(str(error)) from None
            raise self._damaged(str(error)) from None
        tensors = self.check_fits(detector)
        for name, tensor in tensors.items():
            if tensor.isnan().any():
                raise self._damaged(f"{name} holds NaN, so the file is damaged")
        detector.load_state_dict(tensors)
        if isinstance(detector, FeatureDetector) and isinstance(detector.head.layers, KeyedHead):
            detector.features.requires_grad_(False)
            indices = detector.head.layers.indices
            if indices.min() < 0 or indices.max() >= detector.feature_count():
                raise self._damaged("its head selects features that do not exist")
        return detector.to(self.device).eval()

    def with_defences(self, detector: Detector) -> Detector:
        """The detector with the resized input and the keyed head that the metadata names."""
        if self.info.input_scale < 1:
            detector = detector.with_input_scale(self.info.input_scale)
        if shape := self.info.protection:
            head = KeyedHead(shape.k, shape.hidden, shape.votes, shape.order)
            detector = with_features(detector).with_head(head)
        return detector

    def check_fits(self, detector: Detector) -> Tensors:
        """The tensors under the detector's own names, if they have its shapes and types."""
        expected = detector.state_dict()
        tensors = self._named_like(expected)
        for name in sorted({*expected, *tensors}):
            found, wanted = (
                tuple(t[name].shape) if name in t else None for t in (tensors, expected)
            )
            if found != wanted:
                raise self._damaged(
                    f"its weights do not fit the network; {name} has shape {found} in the file "
                    f"and {wanted} in the network"
                )
            if _type_of(tensors[name]) != _type_of(expected[name]):
                raise self._damaged(f"{name} cannot be of type {tensors[name].dtype}")
        return tensors

    def tensors_under(self, prefix: str) -> Tensors:
        # Copies, as the tensors are mapped from a file that may be replaced while they are in use.
        return {
            name.removeprefix(prefix): tensor.clone()
            for name, tensor in self.tensors.items()
            if name.startswith(prefix)
        }

    def member(self, prefix: str, fields: Mapping[str, Any]) -> "StoredDetector":
        tensors = self.tensors_under(prefix)
        require(tensors, "a member has no weights")
        info = build(DetectorInfo, fields, "its metadata is damaged")
        return replace(self, info=info, tensors=tensors)

    def next_code(self) -> Code:
        if (code := next(self.codes, None)) is None:
            raise UsageError(
                f"{self.path} holds your own network's weights; supply its code with "
                "--model package.module:factory, or model= in Python"
            )
        return code

    def _named_like(self, expected: Tensors) -> Tensors:
        """`DataParallel` and `torch.compile` add to the names of weights, on either side."""

        def plain(name: str) -> tuple[str, ...]:
            parts = (part for part in name.split(".") if part not in ("module", "_orig_mod"))
            return tuple(self.aliases.get(part, part) for part in parts)

        names = {plain(name): name for name in expected}
        renamed = {
            name if name in expected else names.get(plain(name), name): tensor
            for name, tensor in self.tensors.items()
        }
        return renamed if len(renamed) == len(self.tensors) else self.tensors

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"cannot load {self.path}: {cause}")


def _type_of(tensor: Tensor) -> object:
    return "float" if tensor.is_floating_point() and tensor.itemsize > 1 else tensor.dtype


class WithoutRandomWeights(TorchFunctionMode):
    """Layers built inside draw no weights. On the meta device that would import SymPy."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function.__name__.endswith(("uniform_", "normal_")):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})
