"""One detector in a study, with the slow steps that are done to it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from rdfs.attacks import AttackResult, Ensemble
from rdfs.data import PatchDataset, Patches
from rdfs.keys import Key
from rdfs.models import Detector, load
from rdfs.models.heads import HeadBank
from rdfs.models.info import CUSTOM
from rdfs.progress import log
from rdfs.scoring import score
from rdfs.selection import fit_keyed_head, with_keyed_head
from rdfs.study.plan import Entrant, Trial
from rdfs.study.settings import Study
from rdfs.study.steps import Steps, user_code
from rdfs.tensor_files import fingerprint
from rdfs.training import HeadRecipe, train
from rdfs.training.finishing import finish
from rdfs.training.heads import CachedFeatures, cache_features, features_of, fit_heads, score_heads
from rdfs.training.recipes import head_recipe, network_recipe
from rdfs.transferability import DIRECTIONS


@dataclass(frozen=True)
class KeyedScores:
    """Heads for all keys at one K, with their keys×N scores of the clean patches."""

    heads: HeadBank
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

    @property
    def names(self) -> dict[str, object]:
        return {"attack": self.trial.label, "margin": self.trial.attack.margin}


@dataclass
class Subject:
    """`test` holds the patches that no detector of the task was fitted on."""

    label: str
    images: str
    detector: Detector
    data: PatchDataset
    test: Patches
    study: Study
    steps: Steps

    @cached_property
    def identity(self) -> str:
        modules = list(self.detector.modules())
        return fingerprint(self.detector.state_dict(), repr(self.detector), user_code(modules))

    @cached_property
    def recipe(self) -> HeadRecipe:
        return head_recipe(self.detector.info, self.study.heads)

    @cached_property
    def cached_features(self) -> CachedFeatures:
        return cache_features(self.detector, self.data, self.recipe, self.study.seed)

    @cached_property
    def test_features(self) -> Tensor:
        return features_of(self.detector, self.test.images)

    def drop_features(self) -> None:
        for name in ("cached_features", "test_features"):
            vars(self).pop(name, None)

    def scores(self, images: Tensor) -> Tensor:
        path = self.steps.path("scores", self.identity, images)
        doing = f"scoring clean patches with {self.label}"
        return self.steps.tensors(path, doing, lambda: {"": score(self.detector, images)})[""]

    def keyed(self, k: int) -> KeyedScores:
        count, seed = self.study.keys, self.study.seed
        heads = HeadBank(count, k, self.recipe.hidden).eval()
        heads.to(self.detector.head.threshold.device)

        def fit() -> dict[str, Tensor]:
            keys = [Key.throwaway(seed, number) for number in range(count)]
            weights = fit_heads(self.cached_features, keys, k, self.recipe, seed).state_dict()
            # Fifty heads on all features are large. All scores come from the rounded weights.
            return {name: t.half() if "weights" in name else t for name, t in weights.items()}

        def score_clean() -> dict[str, Tensor]:
            validation = score_heads(heads, self.cached_features.validation)
            return {"validation": validation, "test": score_heads(heads, self.test_features)}

        where = f"{count} heads on {k} features of {self.label}"
        path = self.steps.path("heads", *self._head_inputs(k), count)
        heads.load_state_dict(self.steps.tensors(path, f"fitting {where}", fit))
        path = self.steps.path("head-scores", path.name, self.test.images)
        return KeyedScores(heads, **self.steps.tensors(path, f"scoring {where}", score_clean))

    def protected_file(self, key: Key, k: int) -> Path:
        """The detector under a real key, fit to use."""
        path = self.steps.path("protected", *self._head_inputs(k), key.derive(b"rdfs/step"))
        if not path.exists():
            protected = with_keyed_head(self.detector, k, self.recipe)
            fit_keyed_head(protected, self.cached_features, key, self.recipe, self.study.seed)
            finish(protected, self.data, self.recipe, self.study.seed, None)
            protected.save(path)
        return path

    def _head_inputs(self, k: int) -> tuple[object, ...]:
        return self.identity, self.data.fitting_fingerprint, self.recipe, k, self.study.seed


def attacked(sources: Sequence[Subject], trial: Trial) -> Attacked:
    """The trial against one subject, or against several together, on the first one's patches."""
    first, attack = sources[0], trial.attack
    patches = first.test.of_class(DIRECTIONS[first.study.direction], first.study.attacked_patches)
    label = "+".join(source.label for source in sources)
    model = first.detector if len(sources) == 1 else Ensemble(each.detector for each in sources)
    inputs = (attack, user_code([attack]), patches.images, patches.labels)
    tensors = first.steps.tensors(
        first.steps.path("attack", *(source.identity for source in sources), *inputs),
        f"attacking {label} with {trial.label}, margin {attack.margin:g}",
        lambda: vars(attack(model, patches.images, patches.labels)),
    )
    return Attacked(label, first.images, trial, patches, AttackResult(**tensors))


def trained(entrant: Entrant, data: PatchDataset, steps: Steps, device: torch.device) -> Detector:
    """The entrant's detector on the device, trained now unless an earlier run did so."""
    start = entrant.detector
    if entrant.training is None:
        return copy.deepcopy(start).to(device)
    changes = {name: value for name, value in entrant.training.items() if name != "seed"}
    inputs = (
        network_recipe(start.info, device, len(data.train), changes),
        entrant.training["seed"],
        data.fitting_fingerprint,
    )
    path = steps.path(
        "detector", start.state_dict(), repr(start), user_code(start.modules()), *inputs
    )
    if not path.exists():
        log.info("training %s for %s", entrant.label, entrant.task)
        resume = path.with_suffix(".resume")
        train(copy.deepcopy(start), data, device=device, resume=resume, **entrant.training).save(
            path
        )
    return load(path, model=start if start.info.architecture == CUSTOM else None, device=device)
