"""The feature families as scikit-learn transformers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rdfs.core.settings import build
from rdfs.imaging.faces.illuminant import illuminant_map as illuminant_map
from rdfs.imaging.faces.illuminant import pair_image
from rdfs.imaging.images import Pixels
from rdfs.models.classical.face_pairs import FacePairLayer, FacePairs
from rdfs.models.classical.family import Family
from rdfs.models.classical.fractional import FractionalTexture
from rdfs.models.classical.spam import Spam
from rdfs.models.classical.wavelet import WaveletMoments


class _FamilyTransformer(TransformerMixin, BaseEstimator):
    """Takes uint8 N×H×W, or a list of images of any sizes. There is nothing to fit."""

    family: ClassVar[type[Family]]

    def fit(self, images: Any, labels: Any = None) -> Self:
        return self

    def transform(self, images: Pixels | Sequence[Pixels]) -> np.ndarray:
        return build(self.family, self.get_params(), type(self).__name__)(images)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        prefix = self.family.__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(self.family.count)], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class SpamTransformer(_FamilyTransformer):
    """The 686 SPAM features of `rdfs.models.spam`."""

    root: bool = False

    family = Spam


class WaveletTransformer(_FamilyTransformer):
    """The 78 wavelet moments."""

    family = WaveletMoments


@dataclass(eq=False, repr=False)
class FractionalTransformer(_FamilyTransformer):
    """The 1764 fractional texture features."""

    alpha: float = FractionalTexture.alpha
    mu: float = FractionalTexture.mu
    levels: int = FractionalTexture.levels

    family = FractionalTexture


@dataclass(eq=False, repr=False)
class FacePairTransformer(TransformerMixin, BaseEstimator):
    """The 230 features of pairs of RGB crops of `illuminant_map`. Fitting learns the dictionary."""

    ordered: bool = False
    random_state: int = 0

    def fit(self, pairs: Sequence[Sequence[Pixels]], labels: Any = None) -> Self:
        layer = FacePairLayer(FacePairs())
        layer.learn((pair_image(*pair) for pair in pairs), self.random_state)
        self.dictionary_ = layer.dictionary.numpy()
        return self

    def transform(self, pairs: Sequence[Sequence[Pixels]]) -> np.ndarray:
        check_is_fitted(self)
        stack = np.stack([pair_image(*pair) for pair in pairs])
        return FacePairs(ordered=self.ordered).of_stack(stack, self.dictionary_)
