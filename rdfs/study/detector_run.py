"""One detector in a study, with the slow steps that are done to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from torch import Tensor

from rdfs.attacks import AttackResult
from rdfs.core.compute.devices import device_of
from rdfs.core.disk.result_cache import ResultCache
from rdfs.core.goals import Goal
from rdfs.core.identity import description_of
from rdfs.core.keys import Key, holds_secret
from rdfs.core.progress import progress
from rdfs.data import Dataset, Patches
from rdfs.evaluation.transferability import as_one_model
from rdfs.imaging.image_list import Images
from rdfs.models import Detector
from rdfs.models.detector import FeatureDetector, with_features
from rdfs.models.heads import head_logits
from rdfs.models.scoring import class_logits, feature_logits, features_of
from rdfs.study.plan import Trial, study_head_recipe
from rdfs.study.settings import Study
from rdfs.training.features import CachedFeatures, cache_features
from rdfs.training.heads import Bank, fit_heads, packed, unpacked
from rdfs.training.recipes import AnyHeadRecipe

# On all the features, heads differ only in their starting weights, and they are the slowest.
_CONTROL_HEADS = 5


@dataclass(frozen=True)
class KeyedScores:
    """Heads for all keys at one K, with their keys×N×classes logits of the clean patches."""

    heads: Bank
    validation: Tensor
    test: Tensor


@dataclass(frozen=True)
class Attacked:
    """One trial's images against one source."""

    source: str
    images: str
    trial: Trial
    patches: Patches
    result: AttackResult
    is_secret: bool  # The changes show which features a keyed source reads.


@dataclass
class DetectorRun:
    """One detector in a study, with its data.

    Computes its scores, features and keyed heads, and caches them on disk.

    Attributes:
        images: the name of its image set.
        test: the patches that no detector of the task was fitted on.
    """

    label: str
    images: str
    detector: Detector
    data: Dataset
    test: Patches
    study: Study
    cache: ResultCache
    _before: dict[str, Tensor] = field(default_factory=dict)

    @property
    def split(self) -> FeatureDetector:
        """The detector, for the steps that need its features."""
        return with_features(self.detector)

    @cached_property
    def identity(self) -> str:
        return self.detector.fingerprint()

    @cached_property
    def recipe(self) -> AnyHeadRecipe:
        return study_head_recipe(self.detector, self.study)

    @cached_property
    def sizes(self) -> list[int]:
        """The values of K, falling from N."""
        given = (k for k in self.study.k if k != "N")
        return sorted({self.split.feature_count(), *given}, reverse=True)

    @cached_property
    def goal(self) -> Goal:
        return Goal.parse(self.study.direction, self.data.output)

    @cached_property
    def attacked_patches(self) -> Patches:
        return self.test.spread(self.goal.applies_to(self.test.labels), self.study.attacked_patches)

    @cached_property
    def cached_features(self) -> CachedFeatures:
        return cache_features(self.split, self.data, self.recipe, self.study.seed)

    @cached_property
    def test_features(self) -> Tensor:
        return features_of(self.split, self.test.images)

    def drop_features(self) -> None:
        for name in ("cached_features", "test_features"):
            vars(self).pop(name, None)

    def logits(self, images: Images) -> Tensor:
        """N×classes, in the order of the data's classes."""
        classes = self.data.output
        path = self.cache.path("logits", self.identity, images, classes)
        doing = f"scoring the clean {self.data.unit} with {self.label}"
        return self.cache.tensors(path, doing, lambda: {"": self._logits(images)})[""]

    def _logits(self, images: Images) -> Tensor:
        """Keyed heads need the features anyway, and those of whole images are slow."""
        if not self.study.k:
            return class_logits(self.detector, images, self.data.output)
        is_test = images is self.test.images
        features = self.test_features if is_test else self._features_of(images)
        return feature_logits(self.split, features, self.data.output)

    def _features_of(self, images: Images) -> Tensor:
        if images is self.data.validation.images and "cached_features" in vars(self):
            return self.cached_features.validation
        return features_of(self.split, images)

    def logits_before(self, attacked: "Attacked") -> Tensor:
        """Those of a source's images before its attacks, which all its trials share."""
        if attacked.source not in self._before:
            images = attacked.patches.images
            self._before[attacked.source] = class_logits(self.detector, images, self.data.output)
        return self._before[attacked.source]

    def keyed(self, k: int) -> KeyedScores:
        count, seed = self.study.keys, self.study.seed
        if k == self.sizes[0]:
            count = min(count, _CONTROL_HEADS)

        def fit() -> dict[str, Tensor]:
            keys = [Key.throwaway(seed, number) for number in range(count)]
            return packed(fit_heads(self.cached_features, keys, k, self.recipe, seed))

        def score_clean() -> dict[str, Tensor]:
            validation = head_logits(heads, self.cached_features.validation)
            return {"validation": validation, "test": head_logits(heads, self.test_features)}

        where = f"{count} heads on {k} features of {self.label}"
        path = self.cache.path("heads", *self.head_inputs(k), count)
        # All scores come from the weights as they are stored.
        tensors = self.cache.tensors(path, f"fitting {where}", fit)
        heads = unpacked(tensors, self.recipe, self.sizes[0]).to(device_of(self.detector))
        path = self.cache.path("head-scores", path.name, self.test.images)
        return KeyedScores(heads, **self.cache.tensors(path, f"scoring {where}", score_clean))

    def head_inputs(self, k: int) -> tuple[object, ...]:
        return self.identity, self.data.fitting_fingerprint, self.recipe, k, self.study.seed


def attacked(sources: Sequence[DetectorRun], trial: Trial) -> Attacked:
    """The trial against one detector, or against several together, on the first one's patches."""
    first, attack, patches = sources[0], trial.attack, sources[0].attacked_patches
    label = "+".join(source.label for source in sources)
    classes = first.data.output
    model = as_one_model([source.detector for source in sources], classes)
    target = first.goal.target_among(len(classes.classes))
    identities = (*(source.identity for source in sources), description_of(attack), classes, target)

    def step(some: Patches, doing: str) -> AttackResult:
        def compute() -> dict[str, Tensor]:
            # A step on whole images has just one.
            images = some.images if isinstance(some.images, Tensor) else next(iter(some.images))
            return vars(attack(model, images, some.labels, target))

        path = first.cache.path("attack", *identities, some.images, some.labels)
        return AttackResult(**first.cache.tensors(path, doing, compute))

    doing = f"attacking {label} with {trial.label}, margin {attack.margin:g}"
    if isinstance(patches.images, Tensor):
        return Attacked(
            label, first.images, trial, patches, step(patches, doing), holds_secret(model)
        )
    # A step for each whole image, so that the results are mapped from disk and not held.
    rows = progress(np.arange(len(patches))[:, None], doing, "image")
    parts = [step(patches[row], "" if row.item() else doing) for row in rows]
    result = AttackResult.join(parts, as_list=True)
    return Attacked(label, first.images, trial, patches, result, holds_secret(model))
