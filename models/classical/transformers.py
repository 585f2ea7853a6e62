"""The feature families as scikit-learn transformers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from rdfs.images import Pixels
from rdfs.models.classical.family import Family
from rdfs.models.classical.spam import Spam
from rdfs.settings import build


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
