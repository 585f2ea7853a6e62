"""The stand-ins that an attacker builds for a detector, from everything but its key."""

from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from rdfs import checkpoints
from rdfs.auditing.scorers import JoinedFeatures, ScorerModel, pessimistic
from rdfs.auditing.settings import AuditSettings
from rdfs.core.classes import PRISTINE, lead_over, with_threshold
from rdfs.core.compute.devices import device_of, seeded
from rdfs.core.compute.distributed import alone
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.progress import log
from rdfs.data import Dataset
from rdfs.imaging.tasks import covers
from rdfs.metrics.classification import threshold_for
from rdfs.models import Detector
from rdfs.models.detector import FeatureDetector, InDataOrder, Scorer, with_features
from rdfs.models.heads import score_heads
from rdfs.models.loading import load
from rdfs.models.scoring import run_batched, score
from rdfs.training import HeadRecipe, train
from rdfs.training.features import CachedFeatures, cache_features
from rdfs.training.heads import fit_attacker_heads, fit_full_head, only_head
from rdfs.training.recipes import AnyHeadRecipe, head_recipe

_REFERENCES = 256
_MAX_CACHED = 20_000
# A substitute trains on so many patches; on fewer of those that have more than so many values.
_SUBSTITUTE_PATCHES, _SUBSTITUTE_VALUES = 32_000, 128 * 128


@dataclass
class Surrogates:
    """Builds the attacker's stand-ins for one detector, and keeps them for the next budget.

    Attributes:
        original, sources: those that the user supplied. The others are found or fitted.
        reference: the class that scorers are made for. They give the best other class's lead.
    """

    detector: Detector
    data: Dataset
    settings: AuditSettings
    seed: int
    original: Detector | None
    sources: list[Detector]
    reference: int = PRISTINE
    _cached: dict[int, CachedFeatures] = field(default_factory=dict)
    _banks: dict[int, nn.Module] = field(default_factory=dict)
    _originals: dict[int, FeatureDetector] = field(default_factory=dict)

    def scorer_of(self, detector: Detector) -> Scorer:
        model, reference = InDataOrder(detector, self.data.output), self.reference
        return lambda images: lead_over(model(images), reference)

    def unprotected(self) -> Scorer:
        """The detector as it would be without its keys, or without its defence."""
        if self.original:
            return self.scorer_of(self.original)
        if not self.detector.info.has_secret:
            return self.scorer_of(self.detector.parts()[0])
        return self.detector.without_secrets(
            lambda part: self.scorer_of(self._before_keying(with_features(part))),
            partial(pessimistic, sign=1),
        )

    def own_keys(self, sign: int) -> Scorer:
        """High where `sign` × the score is high under many of the attacker's keys."""
        return self.detector.without_secrets(
            lambda part: self._guessed(with_features(part), sign), partial(pessimistic, sign=sign)
        )

    def feature_distance(self, label: int) -> Scorer:
        """How far the features lie from the nearest of some clear examples of class `label`."""
        examples = (
            self.data.validation.against(self.reference).of_class(label, 2 * _REFERENCES).images
        )
        scores = (2 * label - 1) * self.scores(self._public, examples)
        with seeded(self.seed, device_of(self.detector)):
            features = run_batched(self.features, examples)
        deviation = features.std(dim=0) if len(features) > 1 else torch.ones_like(features[0])
        scale = deviation + deviation.mean() + 1e-12
        references = (features / scale)[(scores >= scores.median()).to(features.device)]

        def distance(images: Tensor) -> Tensor:
            own = self.features(images) / scale
            # The gradient of `cdist` is missing on some devices.
            with torch.no_grad():
                nearest = references[torch.cdist(own, references).argmin(dim=1)]
            return torch.linalg.vector_norm(own - nearest, dim=1)

        return distance

    def other_networks(self, sign: int) -> Scorer:
        members = [self.scorer_of(source) for source in self._sources]
        return lambda images: pessimistic(torch.stack([member(images) for member in members]), sign)

    def scores(self, scorer: Scorer, images: Tensor) -> Tensor:
        with seeded(self.seed, device_of(self.detector)):
            return score(ScorerModel(scorer, self.detector), images)

    @cached_property
    def features(self) -> JoinedFeatures:
        return JoinedFeatures(self.detector)

    @property
    def _public(self) -> Scorer:
        return (
            self.unprotected() if self.detector.info.has_secret else self.scorer_of(self.detector)
        )

    @cached_property
    def _sources(self) -> list[Detector]:
        own = {_weights_of(part) for part in self.detector.parts()}
        networks = [
            public
            for public in self._pretrained
            if public.kind.trains_by_gradient and _weights_of(public) not in own
        ]
        found = self.sources or networks[: self.settings.networks]
        if not found:
            log.info("training a substitute network to transfer from")
            options: dict[str, Any] = {"seed": self.seed, "device": device_of(self.detector)}
            share = min(1, _SUBSTITUTE_VALUES / self.data.input.values)
            with alone():
                found = [
                    train("bsnet", self.data, patches=int(share * _SUBSTITUTE_PATCHES), **options)
                ]
        return [network.requires_grad_(False) for network in found]

    @cached_property
    def _pretrained(self) -> list[Detector]:
        return pretrained_for(self.data, device_of(self.detector))

    def _before_keying(self, protected: FeatureDetector) -> FeatureDetector:
        if id(protected) not in self._originals:
            self._originals[id(protected)] = self._found_or_refitted(protected)
        return self._originals[id(protected)]

    def _found_or_refitted(self, protected: FeatureDetector) -> FeatureDetector:
        """Its original if that is given or public; or else a head refitted on all the features."""
        for known in (self.original, *self._pretrained):
            if (
                known
                and known.kind.trains_by_gradient
                and _weights_of(known) == _weights_of(protected)
            ):
                return with_features(known)
        cached, recipe = self._features(protected, protected), _recipe_of(protected)
        order = protected.info.output.order_in(self.data.output)
        return protected.with_head(
            only_head(fit_full_head(cached, recipe, self.seed), order)
        ).eval()

    def _guessed(self, protected: FeatureDetector, sign: int) -> Scorer:
        assert protected.info.protection
        cached = self._features(protected, self._before_keying(protected))
        if id(protected) not in self._banks:
            log.info("fitting heads under %d keys of the attacker's own", self.settings.keys)
            count, k = self.settings.keys, protected.info.protection.k
            recipe = _recipe_of(protected)
            self._banks[id(protected)] = fit_attacker_heads(cached, count, k, recipe, self.seed)
        bank = self._banks[id(protected)]
        thresholds: Tensor | float = 0
        if self.data.output.pristine is not None:
            pristine = score_heads(bank, cached.validation[cached.validation_labels == PRISTINE])
            thresholds = threshold_for(pristine, self.settings.false_alarms)[:, None]
        reference = self.reference

        def scorer(images: Tensor) -> Tensor:
            logits = with_threshold(bank(protected.extract(images).float()), thresholds)
            return pessimistic(lead_over(logits, reference), sign)

        return scorer

    def _features(self, protected: FeatureDetector, attacked: FeatureDetector) -> CachedFeatures:
        """A hardened head is fitted on the scores of `attacked`, under attack.

        If no original is known, that is the protected detector, which only flatters the attacker.
        """
        if id(protected) not in self._cached:
            recipe = _recipe_of(protected)
            self._cached[id(protected)] = cache_features(attacked, self.data, recipe, self.seed + 1)
        return self._cached[id(protected)]


def _recipe_of(protected: FeatureDetector) -> AnyHeadRecipe:
    """The method is public, so the attacker fits his heads as the defender did."""
    if learner := protected.kind.learner(protected.info, {}):
        return learner
    known = {setting.name for setting in fields(HeadRecipe)}
    used = {name: value for name, value in protected.info.recipe.items() if name in known}
    used["cached_patches"] = min(used.get("cached_patches", _MAX_CACHED), _MAX_CACHED)
    return head_recipe(protected, used)


def pretrained_for(data: Dataset, device: torch.device) -> list[Detector]:
    """Those of the same task. A hardened one comes first, as its attacks transfer best."""
    task, cards = data.task.name, checkpoints.cards()
    names = [n for n, card in cards.items() if card["task"] == task or covers(card["task"], task)]
    names.sort(key=lambda name: ("hardened" not in name, cards[name]["task"] != task))
    found = [load(name, device=device) for name in names]
    return [detector for detector in found if detector.info.input.accepts(data.input)]


def _weights_of(detector: Detector) -> str:
    """Equal for a network and the protected detectors that were made from it."""
    return fingerprint(getattr(detector, "features", detector).state_dict())
