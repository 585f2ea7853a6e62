"""A study's attacks on feature vectors. They make no image, so nothing can transfer."""

from dataclasses import asdict
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from rdfs.attacks import FeatureResult
from rdfs.core.compute.devices import exact_evaluation
from rdfs.metrics.rates import rate
from rdfs.models.classical.learner import FittedHead
from rdfs.models.scoring import features_of
from rdfs.report.rows import Row
from rdfs.study.detector_run import DetectorRun
from rdfs.study.plan import FeatureTrial
from rdfs.training.heads import Bank, fit_attacker_heads


class FeatureAttacks:
    """The feature trials against one detector, on the patches that its other attacks use."""

    def __init__(self, run: DetectorRun, trials: list[FeatureTrial]) -> None:
        self.run, self.trials, self.patches = run, trials, run.attacked_patches
        self._guesses: dict[int, Bank] = {}

    @cached_property
    def features(self) -> Tensor:
        return features_of(self.run.split, self.patches.images)

    def result(self, trial: FeatureTrial, k: int) -> FeatureResult:
        """`k` is the defender's, which only an attacker with subsets of his own makes use of."""
        run, attack = self.run, trial.attack
        heads = run.head_inputs(k) if attack.subsets else run.identity
        tensors = run.cache.tensors(
            run.cache.path("features", heads, attack, self.features, self.patches.labels),
            f"attacking the features of {run.label} with {trial.label}, margin {attack.margin:g}",
            lambda: vars(self._attack(trial, k)),
        )
        return FeatureResult(**tensors)

    def rows(self) -> list[Row]:
        """The outcome of each trial; of one with subsets, at each K."""
        rows, sizes = [], self.run.sizes if self.trials else []
        # K is the outer loop, so that one set of the attacker's heads serves all trials.
        for k, trial in product(sizes, self.trials):
            if trial.attack.subsets or k == sizes[0]:
                result = self.result(trial, k)
                success = rate(result.success, self.patches.scenes, ~result.misclassified)
                rows.append(
                    {"source": self.run.label, **trial.names}
                    | {"k": k if trial.attack.subsets else None}
                    | {"success": asdict(success), "median_snr": result.median_snr}
                )
        return rows

    def _attack(self, trial: FeatureTrial, k: int) -> FeatureResult:
        head, subsets = self.run.split.head, trial.attack.subsets

        self.run.data.output.require_two_classes("an attack on features")

        def own_head(features: Tensor) -> Tensor:
            return self.run.split.suspicion_in(self.run.split.from_features(features))

        def mean_of_guesses(features: Tensor) -> Tensor:
            return self._guessed_heads(k)(features)[:subsets].mean(dim=0)

        # Distances are measured where the detector's own kernel measures them.
        scale = torch.ones_like(self.features[0])
        if isinstance(head.layers, FittedHead):
            scale[head.layers.indices] = head.layers.scale / head.layers.scale.mean()
        others = self.run.test.labels != self.patches.labels[0]
        typical = self.run.test_features[others].mean(dim=0)
        with exact_evaluation(self.run.split):
            victim = mean_of_guesses if subsets else own_head
            return trial.attack(victim, self.features, self.patches.labels, scale, typical)

    def _guessed_heads(self, k: int) -> Bank:
        """Heads under the attacker's own keys, which are none of the defender's."""
        if k not in self._guesses:
            run, seed = self.run, self.run.study.seed
            count = max(trial.attack.subsets or 0 for trial in self.trials)
            self._guesses = {k: fit_attacker_heads(run.cached_features, count, k, run.recipe, seed)}
        return self._guesses[k]
