"""The registry entries of the classical detectors."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from torch import Tensor, nn

from rdfs.core.classes import OutputSpec
from rdfs.core.errors import ModelError, look_up, require
from rdfs.core.settings import build
from rdfs.core.specs import InputSpec
from rdfs.models.classical.bayes import GaussianBayes
from rdfs.models.classical.face_pairs import FacePairLayer, FacePairs
from rdfs.models.classical.family import Family
from rdfs.models.classical.fractional import FractionalTexture
from rdfs.models.classical.kernel_pca import ProjectedSvm
from rdfs.models.classical.knn import NearestNeighbours
from rdfs.models.classical.learner import FittedHead, Learner
from rdfs.models.classical.mlp import Mlp
from rdfs.models.classical.spam import Spam
from rdfs.models.classical.svm import Svm
from rdfs.models.classical.wavelet import WaveletMoments
from rdfs.models.detector import Detector, FeatureDetector, with_features
from rdfs.models.info import DetectorInfo
from rdfs.models.kind import Kind, Trainer
from rdfs.models.photo.faces import FaceDetector
from rdfs.models.stored import StoredDetector


@dataclass(frozen=True)
class Classical(Kind):
    """Hand-made features, which exist for an image of any size, under a fitted head.

    Attributes:
        paper: the settings of that preset.
    """

    description: str
    family: type[Family]
    head: type[Learner]
    paper: Mapping[str, Any] = field(default_factory=dict)
    default_patch_size: int | None = None

    trains_by_gradient = False
    has_true_gradients = False
    # An SVM packs each class tightly, so only half of the gap is safe.
    threshold_headroom = 0.5

    @property
    def summary(self) -> str:
        return self.description

    def describe(self, info: DetectorInfo) -> DetectorInfo:
        return replace(info, settings=dict(self.paper) if info.preset == "paper" else {})

    def build(self, info: DetectorInfo) -> FeatureDetector:
        family, learner = self._parts(info.settings)
        # With every default written out, so that a stored file never depends on one.
        info = replace(info, settings=asdict(family) | asdict(learner))
        return FeatureDetector(family.layer(), _Unfitted(), info, self)

    def restore(self, stored: StoredDetector) -> Detector:
        """The head has the sizes that fitting gave it, so it is made from the file's tensors."""
        family, learner = self._parts(stored.info.settings)
        head = FittedHead(learner, stored.tensors_under("head.layers."), family.count)
        return FeatureDetector(family.layer(), head, stored.info, self)

    def configure(
        self, detector: Detector, data: InputSpec, settings: Mapping[str, Any]
    ) -> tuple[Detector, Mapping[str, Any]]:
        info = detector.info
        require(data.channels == 1, "a classical detector takes grey images; set colour = false")
        taken = replace(info.input, patch_size=data.patch_size, size=data.size)
        return self.build(replace(info, input=taken, settings={**info.settings, **settings})), {}

    def for_classes(self, detector: Detector, classes: OutputSpec) -> Detector:
        classes.require_two_classes("a classical detector")
        return super().for_classes(detector, classes)

    def fit(self, detector: Detector, trainer: Trainer) -> Detector:
        return trainer.head_only(with_features(detector))

    def learner(self, info: DetectorInfo, changes: Mapping[str, Any]) -> Learner:
        _, learner = self._parts(info.settings)
        return build(self.head, {**asdict(learner), **changes}, "heads")

    def feature_count(self, detector: FeatureDetector) -> int:
        return self.family.count

    def _parts(self, settings: Mapping[str, Any]) -> tuple[Family, Learner]:
        """The family and the learner that one flat table of settings describes."""
        owners = {field.name: part for part in (self.family, self.head) for field in fields(part)}
        own: dict[type, dict[str, Any]] = {self.family: {}, self.head: {}}
        for name, value in settings.items():
            own[look_up("setting", name, owners)][name] = value
        family = build(self.family, own[self.family], "features")
        return family, build(self.head, own[self.head], "head")


class IlluminantFaces(Classical):
    """A classical detector whose inputs are pairs of faces, cut from an illuminant map."""

    photo_detector = FaceDetector

    def describe(self, info: DetectorInfo) -> DetectorInfo:
        return replace(super().describe(info), input=replace(info.input, content="face pairs"))

    def fit(self, detector: Detector, trainer: Trainer) -> Detector:
        assert isinstance(detector.features, FacePairLayer)
        pairs = (images[0, 0].numpy() for images, _, _ in trainer.batches(sys.maxsize))
        detector.features.learn(pairs, trainer.seed)
        return super().fit(detector, trainer)


class _Unfitted(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        raise ModelError("this detector is not fitted; use the one that rdfs.train returns")


CLASSICAL = {
    "spam-svm": Classical(
        "An SVM on 686 SPAM features.", Spam, Svm, {"root": False}, default_patch_size=64
    ),
    "wavelet-bayes": Classical(
        "A Gaussian Bayes classifier on 78 wavelet moments.", WaveletMoments, GaussianBayes
    ),
    "wavelet-mlp": Classical("A small neural network on 78 wavelet moments.", WaveletMoments, Mlp),
    "fractional-svm": Classical(
        "Kernel PCA and an SVM on 1764 fractional texture features.",
        FractionalTexture,
        ProjectedSvm,
    ),
    "illuminant-knn": IlluminantFaces(
        "Nearest neighbours on pairs of faces in an illuminant map.",
        FacePairs,
        NearestNeighbours,
        {"ordered": True, "weighted": False},
    ),
}
