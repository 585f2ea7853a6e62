"""What a network file must define, and the registry entry that it then gets."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

from torch import nn

from rdfs.core.compute.layout import fast_layout, lay_out
from rdfs.core.errors import UsageError, require
from rdfs.core.plugins import first_line_of_docstring
from rdfs.core.settings import Dropout, HiddenWidths, Settings, build
from rdfs.models.detector import Detector, FeatureDetector
from rdfs.models.info import DetectorInfo
from rdfs.models.kind import Kind
from rdfs.models.networks.layers import dense_head
from rdfs.models.photo.base import PhotoDetector
from rdfs.models.photo.sliding import SlidingDetector
from rdfs.models.stored import StoredDetector

_MIN_PATCH = 32


@dataclass(frozen=True)
class Architecture(Settings, ABC):
    """A network's sizes. The defaults are the compact preset."""

    hidden: HiddenWidths = (256, 256)
    dropout: Dropout = 0.0

    # Whether its extractor has `of_windows`.
    slides: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def published(cls) -> Self:
        """The sizes of `preset="paper"`."""

    @abstractmethod
    def extractor(self, colours: int) -> nn.Module:
        """Layers from N×colours×P×P images in [0, 1] to N×features."""

    @abstractmethod
    def feature_count(self, patch_size: int) -> int: ...


@dataclass(frozen=True)
class Network(Kind):
    """A built-in network with a dense head."""

    architecture: type[Architecture]

    can_be_captured = True

    @property
    def summary(self) -> str:
        return first_line_of_docstring(self.architecture)

    def describe(self, info: DetectorInfo) -> DetectorInfo:
        sizes = self.architecture.published() if info.preset == "paper" else self.architecture()
        taken = replace(info.input, fixed_size=not info.input.size)
        return replace(info, settings=asdict(sizes), input=taken)

    def build(self, info: DetectorInfo) -> Detector:
        size = info.input.side
        if not (size and (info.input.fixed_size or info.input.size)):
            raise UsageError(f"{info.architecture} takes patches; set their size, such as 64")
        require(size >= _MIN_PATCH, f"a network needs {_MIN_PATCH} pixels a side")
        sizes = build(self.architecture, info.settings, info.architecture)
        head = dense_head(
            sizes.feature_count(size), sizes.hidden, sizes.dropout, len(info.output.classes)
        )
        return FeatureDetector(sizes.extractor(info.input.channels), head, info, self)

    def photo_detector_for(self, info: DetectorInfo) -> type[PhotoDetector]:
        is_as_calibrated = not info.protection and info.input_scale == 1
        if info.operations and self.architecture.slides and is_as_calibrated:
            return SlidingDetector
        return super().photo_detector_for(info)

    def restore(self, stored: StoredDetector) -> Detector:
        detector = super().restore(stored)
        lay_out(detector, fast_layout(stored.device))
        return detector
