"""The stand-ins that an attacker builds for a detector, from everything but its key."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from rdfs.auditing.public import pretrained_for, weights_of
from rdfs.auditing.scorers import AsModel, Scorer, members_of, pessimistic, scorer_of
from rdfs.auditing.settings import Effort
from rdfs.compute.devices import device_of, seeded
from rdfs.compute.ranks import alone
from rdfs.data import Dataset
from rdfs.keys import Key
from rdfs.models import Detector
from rdfs.models.composite import JoinedHeads, width_of
from rdfs.models.heads import score_heads
from rdfs.progress import log
from rdfs.scoring import score, threshold_for
from rdfs.training import HeadRecipe, train
from rdfs.training.features import CachedFeatures, cache_features, features_of
from rdfs.training.heads import fit_heads, only_head
from rdfs.training.recipes import AnyHeadRecipe, head_recipe

_REFERENCES = 256
_MOST_CACHED = 20_000
_SUBSTITUTE_PATCHES = 32_000


@dataclass
class Knowledge:
    """`original` and `sources` are what the user supplied of it. The rest is found or fitted."""

    detector: Detector
    data: Dataset
    effort: Effort
    seed: int
    original: Detector | None
    sources: list[Detector]
    _cached: dict[int, CachedFeatures] = field(default_factory=dict)
    _banks: dict[int, nn.Module] = field(default_factory=dict)
    _originals: dict[int, Detector] = field(default_factory=dict)

    def unprotected(self) -> Scorer:
        """The detector as it would be without its keys, or without its defence."""
        if self.original:
            return scorer_of(self.original)
        if not self.detector.info.has_secret:
            return scorer_of(members_of(self.detector)[0])
        return self._rebuilt(self.detector, lambda each: scorer_of(self._before_keying(each)), 1)

    def own_keys(self, sign: int) -> Scorer:
        """High where `sign` × the score is high under many of the attacker's keys."""
        return self._rebuilt(self.detector, lambda each: self._guessed(each, sign), sign)

    def feature_distance(self, label: int) -> Scorer:
        """How far the features lie from the nearest of some clear examples of class `label`."""
        examples = self.data.validation.of_class(label, 2 * _REFERENCES).images
        scores = (2 * label - 1) * self.scores(self._public, examples)
        with seeded(self.seed, device_of(self.detector)):
            features = features_of(self.detector, examples)
        deviation = features.std(dim=0).nan_to_num(1)
        scale = deviation + deviation.mean() + 1e-12
        references = (features / scale)[(scores >= scores.median()).to(features.device)]

        def distance(images: Tensor) -> Tensor:
            own = self.detector.extract(images).flatten(1).float() / scale
            # The gradient of `cdist` is missing on some devices.
            with torch.no_grad():
                nearest = references[torch.cdist(own, references).argmin(dim=1)]
            return torch.linalg.vector_norm(own - nearest, dim=1)

        return distance

    def other_networks(self, sign: int) -> Scorer:
        members = [scorer_of(each) for each in self._sources]
        return lambda images: pessimistic(torch.stack([each(images) for each in members]), sign)

    def scores(self, scorer: Scorer, images: Tensor) -> Tensor:
        with seeded(self.seed, device_of(self.detector)):
            return score(AsModel(scorer, self.detector), images)

    @cached_property
    def _public(self) -> Scorer:
        return self.unprotected() if self.detector.info.has_secret else scorer_of(self.detector)

    @cached_property
    def _sources(self) -> list[Detector]:
        own = {weights_of(each) for each in (self.detector, *members_of(self.detector))}
        found = (
            self.sources
            or [
                each
                for each in self._pretrained
                if not each.is_classical and weights_of(each) not in own
            ][: self.effort.networks]
        )
        if not found:
            log.info("training a substitute network to transfer from")
            options: dict[str, Any] = {"seed": self.seed, "device": device_of(self.detector)}
            with alone():
                found = [train("bsnet", self.data, patches=_SUBSTITUTE_PATCHES, **options)]
        return [each.requires_grad_(False) for each in found]

    @cached_property
    def _pretrained(self) -> list[Detector]:
        return pretrained_for(self.data, device_of(self.detector))

    def _rebuilt(
        self, detector: Detector, keyed: Callable[[Detector], Scorer], sign: int
    ) -> Scorer:
        """The detector, with `keyed` in place of each part that has a secret selection."""
        head = detector.head.layers
        if not detector.info.has_secret or (isinstance(head, JoinedHeads) and head.own):
            return scorer_of(detector)
        if not isinstance(head, JoinedHeads):
            return keyed(detector)
        members = [self._rebuilt(each, keyed, sign) for each in head.detectors]

        def joined(images: Tensor) -> Tensor:
            scores = torch.stack([each(images) for each in members])
            if head.rule == "switch":
                return pessimistic(scores, sign)
            return scores.amax(dim=0) if head.rule == "any" else scores.mean(dim=0)

        return joined

    def _before_keying(self, protected: Detector) -> Detector:
        if id(protected) not in self._originals:
            self._originals[id(protected)] = self._found_or_refitted(protected)
        return self._originals[id(protected)]

    def _found_or_refitted(self, protected: Detector) -> Detector:
        """Its original if that is given or public; or else a head refitted on all the features."""
        for known in (self.original, *self._pretrained):
            if known and not known.is_classical and weights_of(known) == weights_of(protected):
                return known
        cached, recipe = self._features(protected, protected), _recipe_of(protected)
        bank = fit_heads(
            cached, [Key.throwaway(self.seed, 0)], width_of(protected), recipe, self.seed
        )
        return Detector(protected.features, only_head(bank), protected.info).eval()

    def _guessed(self, protected: Detector, sign: int) -> Scorer:
        assert protected.info.protection
        cached = self._features(protected, self._before_keying(protected))
        if id(protected) not in self._banks:
            log.info("fitting heads under %d keys of the attacker's own", self.effort.keys)
            keys = [Key.throwaway(self.seed, -1 - number) for number in range(self.effort.keys)]
            k, recipe = protected.info.protection.k, _recipe_of(protected)
            self._banks[id(protected)] = fit_heads(cached, keys, k, recipe, self.seed)
        bank = self._banks[id(protected)]
        pristine = score_heads(bank, cached.validation[cached.validation_labels == 0])
        thresholds = threshold_for(pristine, self.effort.false_alarms)[:, None]
        return lambda images: pessimistic(
            bank(protected.extract(images).float()) - thresholds, sign
        )

    def _features(self, protected: Detector, attacked: Detector) -> CachedFeatures:
        """A hardened head is fitted on the scores of `attacked`, under attack.

        If no original is known, that is the protected detector, which only flatters the attacker.
        """
        if id(protected) not in self._cached:
            recipe = _recipe_of(protected)
            self._cached[id(protected)] = cache_features(attacked, self.data, recipe, self.seed + 1)
        return self._cached[id(protected)]


def _recipe_of(protected: Detector) -> AnyHeadRecipe:
    """The method is public, so the attacker fits his heads as the defender did."""
    if protected.is_classical:
        return head_recipe(protected.info, {})
    known = {each.name for each in fields(HeadRecipe)}
    used = {name: value for name, value in protected.info.recipe.items() if name in known}
    used["cached_patches"] = min(used.get("cached_patches", _MOST_CACHED), _MOST_CACHED)
    return head_recipe(protected.info, used)
