"""What a kind of detector must define to have a place in the registry."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor

from rdfs.core.classes import OutputSpec
from rdfs.core.compute.devices import device_of, exact_evaluation
from rdfs.core.compute.layout import in_any_layout
from rdfs.core.errors import ModelError, require
from rdfs.core.identity import description_of
from rdfs.core.plugins import first_line_of_docstring
from rdfs.core.specs import InputSpec
from rdfs.models.classical.learner import Learner
from rdfs.models.detector import Detector, FeatureDetector
from rdfs.models.info import DetectorInfo
from rdfs.models.photo.base import PhotoDetector
from rdfs.models.photo.masks import MaskDetector
from rdfs.models.photo.resizing import ResizingDetector
from rdfs.models.photo.tiled import TiledDetector
from rdfs.models.photo.weighted import WeightedDetector
from rdfs.models.stored import StoredDetector, WithoutRandomWeights


class Trainer(Protocol):
    """What `rdfs.train` offers a kind to fit its detector with."""

    seed: int

    def by_gradient_descent(self, detector: Detector) -> Detector:
        """Train all its weights, by the recipe that the user's settings give."""

    def head_only(self, detector: FeatureDetector) -> Detector:
        """Fit the kind's `learner` on the features as they are."""

    def linear_probe(self, detector: FeatureDetector) -> Detector:
        """Fit one linear layer on the features as they are."""

    def batches(self, count: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Up to `count` uint8 training images, as batches of images, targets and scenes."""


class Kind(ABC):
    """A registry entry: it builds, restores, fits and fingerprints one kind of detector.

    Only `build` is needed. The defaults suit a network that learns by gradient descent. The rest
    of rdfs reads the abilities below, and never asks which kind it has.

    Attributes:
        default_patch_size, default_channels: what the command line trains it on. A size of `None`
            stands for whole images.
        trains_by_gradient: whether it takes a training recipe, and so can be hardened.
        has_true_gradients: whether its gradient on pixels is that of its output.
        can_be_captured: whether a CUDA graph may record it. Such a graph would freeze a Python
            branch, and cannot wait for the CPU.
        needs_code: whether its layers are the user's own, which no file can name.
        threshold_headroom: the share of the gap between the classes' photo scores by which the
            threshold for "manipulated" may rise.
        photo_detector: how it judges a whole photo.
    """

    default_patch_size: int | None = 64
    default_channels = 1
    trains_by_gradient = True
    has_true_gradients = True
    can_be_captured = False
    needs_code = False
    threshold_headroom = 1.0
    photo_detector: type[PhotoDetector] = TiledDetector
    why_no_features = "this detector has no features to select from"

    @property
    def summary(self) -> str:
        """Its line in `rdfs list`."""
        return first_line_of_docstring(type(self))

    @abstractmethod
    def build(self, info: DetectorInfo) -> Detector:
        """The untrained detector that `info` describes."""

    def describe(self, info: DetectorInfo) -> DetectorInfo:
        """Complete what `create` was asked for: the preset's settings, and what it takes."""
        return info

    def restore(self, stored: StoredDetector) -> Detector:
        """The layers that a file's tensors fit. The caller copies the tensors in."""
        # On the meta device first, so that metadata cannot claim memory.
        with WithoutRandomWeights():
            with torch.device("meta"):
                stored.check_fits(stored.with_defences(self.build(stored.info)))
            return stored.with_defences(self.build(stored.info))

    def configure(
        self, detector: Detector, data: InputSpec, settings: Mapping[str, Any]
    ) -> tuple[Detector, Mapping[str, Any]]:
        """The detector to fit on such data, and those of the user's settings that are left."""
        require(data.side, "a network takes patches, or images of one size; set either")
        return detector, settings

    def for_classes(self, detector: Detector, classes: OutputSpec) -> Detector:
        """The detector to fit on these classes. For another number of them it gets a new head."""
        if len(classes.classes) == len(detector.info.output.classes):
            detector.name_classes(classes)
            return detector
        built = self.build(replace(detector.info, output=classes))
        if isinstance(detector, FeatureDetector) and isinstance(built, FeatureDetector):
            return detector.with_head(built.head.layers.to(device_of(detector)), built.info)
        return built

    def fit(self, detector: Detector, trainer: Trainer) -> Detector:
        """The trained detector. The caller calibrates it afterwards."""
        return trainer.by_gradient_descent(detector)

    def photo_detector_for(self, info: DetectorInfo) -> type[PhotoDetector]:
        if info.output.per_pixel:
            return MaskDetector
        if info.input.size:
            return ResizingDetector
        return self.photo_detector if info.texture_power is None else WeightedDetector

    def learner(self, info: DetectorInfo, changes: Mapping[str, Any]) -> Learner | None:
        """What fits its keyed heads; `None` for small dense networks."""
        return None

    def feature_count(self, detector: FeatureDetector) -> int:
        with torch.no_grad(), exact_evaluation(detector):
            features = in_any_layout(
                detector, lambda: detector.extract(detector.info.input.probe())
            )
        if not isinstance(features, Tensor):
            raise ModelError(f"`features` must return one tensor, not a {type(features).__name__}")
        return features[0].numel()

    def fingerprint(self, detector: Detector) -> str:
        """Changes with anything that changes its answers, so cached results are never shared."""
        return description_of(detector)
