"""The two interfaces: a detector gives logits, and a feature detector also has features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from rdfs import checkpoints
from rdfs.core.classes import OutputSpec, with_threshold
from rdfs.core.compute.devices import device_of, evaluating
from rdfs.core.compute.logits import LogitModel, LogitReader, call, two_classes
from rdfs.core.disk.files import PathLike, write_bytes
from rdfs.core.disk.tensor_files import encode_tensors
from rdfs.core.errors import UsageError, require
from rdfs.core.keys import holds_secret
from rdfs.models.info import FORMAT_VERSION, MAX_FILE_GIGABYTES, MAX_SIGNATURES, DetectorInfo
from rdfs.models.networks.layers import Resample
from rdfs.models.preprocessing import resize_like_a_file

if TYPE_CHECKING:
    from rdfs.models.kind import Kind

# From N×C×H×W images to N suspicion scores.
Scorer = Callable[[Tensor], Tensor]
# Smaller tensors include first layers and normalisation statistics, which need float32.
_HALVED_FROM = 1024


class Thresholded(LogitModel):
    """Layers that give logits, with a threshold folded in so that a suspicion of zero decides.

    With `is_foreign`, the layers are the user's, and may return their verdict in any form.
    """

    threshold: Tensor

    def __init__(
        self,
        layers: nn.Module,
        output: OutputSpec,
        device: torch.device,
        *,
        is_foreign: bool = False,
    ) -> None:
        super().__init__()
        self.layers, self.output = layers, output
        self._read = LogitReader() if is_foreign else None
        self.register_buffer("threshold", torch.zeros((), device=device))

    def forward(self, inputs: Tensor) -> Tensor:
        if self._read:
            logits = self._read(self.layers, inputs)
        else:
            logits = two_classes(call(self.layers, inputs, copy=False))
        return self.decide(logits)

    def decide(self, logits: Tensor) -> Tensor:
        """The layers' logits, with the threshold folded in."""
        self.output.check(logits)
        dtype = torch.promote_types(self.threshold.dtype, torch.float32)
        logits = logits.to(self.threshold.device, dtype)
        return with_threshold(logits, self.threshold, self.output.pristine or 0)


class Detector(LogitModel, ABC):
    """A module that maps float N×C×H×W images in [0, 1] to N×classes logits.

    Get one from `rdfs.load`, `rdfs.train` or `rdfs.wrap`.

    Attributes:
        info: what it takes and gives, its task, and its history.
        kind: its entry in the registry, which says what it can do.

    Example:
        >>> detector = rdfs.load("bsnet-median")
        >>> detector(torch.rand(8, 1, 64, 64)).shape
        torch.Size([8, 2])
        >>> detector.info.output.classes
        ('pristine', 'manipulated')
    """

    def __init__(self, info: DetectorInfo, kind: "Kind") -> None:
        super().__init__()
        self.info, self.kind = info, kind

    @abstractmethod
    def logits(self, images: Tensor) -> Tensor:
        """`forward`, for images that have been checked."""

    @property
    @abstractmethod
    def threshold(self) -> Tensor:
        """What is subtracted from every suspicion score. Change it in place."""

    def forward(self, images: Tensor) -> Tensor:
        self.info.input.check(images)
        return self.logits(self.resize(images))

    def resize(self, images: Tensor) -> Tensor:
        """The images at the size that the layers take."""
        size = self.info.input.size
        return resize_like_a_file(images, size) if size else images

    def suspicion_in(self, logits: Tensor) -> Tensor:
        return self.info.output.suspicion(logits)

    def name_classes(self, output: OutputSpec) -> None:
        """Say anew what the logits stand for."""
        self.info = replace(self.info, output=output)
        for child in self.children():
            if isinstance(child, Thresholded):
                child.output = output

    def suspicion(self, images: Tensor) -> Tensor:
        """N scores, with gradients. Above zero is manipulated."""
        return self.suspicion_in(self(images))

    @property
    def is_secret(self) -> bool:
        return self.info.has_secret

    @property
    def can_be_captured(self) -> bool:
        return self.kind.can_be_captured

    def fingerprint(self) -> str:
        """A hash of its weights, layers, attributes and code."""
        return self.kind.fingerprint(self)

    def parts(self) -> Sequence["Detector"]:
        """The detectors that give its answer: its members if it has any, and otherwise itself."""
        return (self,)

    def without_secrets(self, stand_in: Callable[["Detector"], Scorer], guess: Scorer) -> Scorer:
        """The detector as someone without its keys can rebuild it.

        Args:
            stand_in: gives what he uses in place of a part with a keyed head.
            guess: turns members×N scores into N, where a key would choose the member.
        """
        return stand_in(self) if self.is_secret else self.suspicion

    def with_input_scale(self, scale: float) -> "Detector":
        """The same layers, behind one that shrinks each input by `scale` and enlarges it again."""
        raise UsageError("this detector cannot resize its input")

    def save(self, path: PathLike, *, force: bool = False, half: bool = False) -> None:
        """Write one safetensors file, which `rdfs.load` reads.

        A protected detector's weights reveal its key's selection, so its file gets mode 0600.

        Args:
            path: the file to write.
            force: replace a file that exists.
            half: store a network's large tensors in float16.
        """
        write_bytes(path, self.to_bytes(half=half), force=force, secret=holds_secret(self))

    def to_bytes(self, *, half: bool = False) -> bytes:
        """The content of the file that `save` writes."""
        tensors = self.state_dict()
        if half and self.kind.trains_by_gradient:
            for name, tensor in tensors.items():
                if tensor.is_floating_point() and tensor.numel() >= _HALVED_FROM:
                    tensors[name] = tensor.half()
        require(
            sum(tensor.nbytes for tensor in tensors.values()) < 0.99 * MAX_FILE_GIGABYTES * 10**9,
            f"a detector's file is limited to {MAX_FILE_GIGABYTES} GB; save it with torch instead",
        )
        info = replace(self.info, seen_signatures=self.info.seen_signatures[:MAX_SIGNATURES])
        header = {"format": FORMAT_VERSION, "threshold": self.threshold.item()}
        return encode_tensors(tensors, header | asdict(info))


class PlainDetector(Detector):
    """A detector that is one network from images to logits, with no features to select from."""

    def __init__(self, network: nn.Module, info: DetectorInfo, kind: "Kind") -> None:
        super().__init__(info, kind)
        self.resample = Resample(info.input_scale) if info.input_scale < 1 else nn.Identity()
        self.network = Thresholded(
            network, info.output, device_of(network), is_foreign=kind.needs_code
        )

    def logits(self, images: Tensor) -> Tensor:
        return self.network(self.resample(images.to(self.threshold.device)))

    @property
    def threshold(self) -> Tensor:
        return self.network.threshold

    def with_input_scale(self, scale: float) -> Detector:
        return PlainDetector(self.network.layers, replace(self.info, input_scale=scale), self.kind)


class FeatureDetector(Detector):
    """A detector in two parts, so that `detector.head(detector.features(x))` is `detector(x)`.

    Only such a detector can take a key, because RDFS replaces the head.

    Args:
        features: a module from images to N×features.
        head: a module from those to one logit, or to one for each class.
        info, kind: as in `Detector`.
    """

    def __init__(
        self, features: nn.Module, head: nn.Module, info: DetectorInfo, kind: "Kind"
    ) -> None:
        super().__init__(info, kind)
        device = device_of(head, default=device_of(features))
        is_foreign = kind.needs_code and not info.protection
        self.features = features
        self.head = Thresholded(head, info.output, device, is_foreign=is_foreign)

    def logits(self, images: Tensor) -> Tensor:
        return self.head(self.extract(images))

    @property
    def threshold(self) -> Tensor:
        return self.head.threshold

    def extract(self, images: Tensor) -> Tensor:
        """The features of images that may lie on any device, and be of any float type."""
        images = self.resize(images.to(self.threshold.device))
        return call(self.features, images, copy=self.kind.needs_code)

    def from_features(self, features: Tensor) -> Tensor:
        """The logits of N×features. A user's head gets them in the shape that it knows."""
        if self.kind.needs_code and not self.info.protection:
            with torch.no_grad(), evaluating(self):
                shape = self.extract(self.info.input.probe()).shape[1:]
            features = features.reshape(-1, *shape)
        return self.head(features)

    def feature_count(self) -> int:
        """N, the number of features that a key chooses from."""
        return self.kind.feature_count(self)

    def with_head(self, head: nn.Module, info: DetectorInfo | None = None) -> "FeatureDetector":
        """A detector that shares these features, and has another head and a threshold of zero."""
        return FeatureDetector(self.features, head, info or self.info, self.kind)

    def with_input_scale(self, scale: float) -> Detector:
        features = nn.Sequential(Resample(scale), self.features)
        info = replace(self.info, input_scale=scale)
        return FeatureDetector(features, self.head.layers, info, self.kind)


class InDataOrder(LogitModel):
    """A detector whose logits are in the order of a data set's classes, as its labels are.

    Args:
        detector: any detector.
        classes: the data set's `output`.
    """

    def __init__(self, detector: Detector, classes: OutputSpec) -> None:
        super().__init__()
        detector.info.output.columns_for(classes)
        self.detector, self.classes = detector, classes

    def forward(self, images: Tensor) -> Tensor:
        return self.detector.info.output.aligned(self.detector(images), self.classes)


def with_features(detector: Detector) -> FeatureDetector:
    """The detector, if it has features; otherwise an error that says how to get them."""
    if not isinstance(detector, FeatureDetector):
        raise UsageError(detector.kind.why_no_features)
    return detector


def photos_seen_by(models: Iterable[nn.Module]) -> tuple[set[str], set[str]]:
    """The hashes and signatures of the photos that any detector inside these was fitted on."""
    infos = [
        part.info for model in models for part in model.modules() if isinstance(part, Detector)
    ]
    hashes = {file for info in infos for file in info.seen_images}
    signatures = {signature for info in infos for signature in info.seen_signatures}
    published = checkpoints.signatures()
    return hashes, signatures | {published[file] for file in hashes & published.keys()}
