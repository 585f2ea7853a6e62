"""Chooses K from a limit on what clean accuracy may lose, and measures what that buys."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from rdfs.attacks import FeatureDescent, create, margin_for
from rdfs.core.classes import PRISTINE, is_flagged, lead_over, with_threshold
from rdfs.core.goals import HIDE, Goal
from rdfs.core.keys import Key
from rdfs.core.progress import log
from rdfs.data import Dataset
from rdfs.metrics.classification import balanced_accuracy, threshold_for
from rdfs.metrics.rates import rate
from rdfs.models.detector import FeatureDetector, InDataOrder
from rdfs.models.heads import head_logits, score_heads
from rdfs.models.scoring import feature_logits, features_of
from rdfs.training.features import CachedFeatures
from rdfs.training.heads import fit_full_head, fit_heads
from rdfs.training.recipes import AnyHeadRecipe

_SIZES = (5, 10, 20, 30, 50, 100, 200, 400, 800, 1600)
_SAFE_K = 30
_FALSE_ALARMS, _ATTACK_PSNR, _PROBABILITY, _ATTACKED = 0.05, 58, 0.1, 100


def smallest_k(
    detector: FeatureDetector,
    cached: CachedFeatures,
    keys: list[Key],
    recipe: AnyHeadRecipe,
    seed: int,
    max_loss: float,
    false_alarms: float | None,
) -> int:
    """The least K at which balanced validation accuracy falls by `max_loss` at most.

    For a hardened detector, that must hold under attack as well.
    """
    labels, count = cached.validation_labels.cpu(), cached.train.shape[1]
    versions = [
        features
        for features in (cached.validation, cached.validation_attacked)
        if features is not None
    ]

    def accuracies(logits: list[Tensor]) -> Tensor:
        pristine = lead_over(logits[0][labels == PRISTINE])
        threshold = threshold_for(pristine, false_alarms) if false_alarms else 0
        return torch.tensor(
            [balanced_accuracy(with_threshold(x, threshold), labels) for x in logits]
        )

    original = accuracies([feature_logits(detector, x, cached.classes) for x in versions])
    # Where one error outweighs the limit, a tiny K can pass by luck.
    least = _SAFE_K if len(labels) * max_loss < 1 else 1
    for k in (k for k in _SIZES if least <= k < count):
        heads = fit_heads(cached, keys, k, recipe, seed)
        keyed = accuracies(
            [head_logits(heads, features).mean(dim=0).cpu() for features in versions]
        )
        if (original - keyed).max() <= max_loss:
            return k
    log.warning("no smaller K keeps the loss within %g, so all features are kept", max_loss)
    return count


def trade_off(
    original: FeatureDetector,
    protected: FeatureDetector,
    data: Dataset,
    cached: CachedFeatures,
    recipe: AnyHeadRecipe,
    seed: int,
) -> dict[str, Any]:
    """The validation images caught at 5% false alarms, clean and after an attack on the original.

    A head that is retrained on all the features is the control.
    """
    classes, labels = data.output, data.validation.labels
    patches = data.validation.spread(labels != PRISTINE, _ATTACKED)
    if not original.kind.has_true_gradients:
        attack = FeatureDescent(margin=margin_for(_PROBABILITY))
        words = f"its features attacked to a probability of {_PROBABILITY}, with no image made"
        attacked = attack(original.head, features_of(original, patches.images), 1).features
    else:
        model, target = (
            InDataOrder(original, classes),
            Goal.parse(HIDE, classes).target_among(len(classes.classes)),
        )
        result = create("integer", psnr=_ATTACK_PSNR, seed=seed)(
            model, patches.images, patches.labels, target
        )
        words, attacked = f"attacked at {_ATTACK_PSNR} dB", features_of(original, result.images)
    control = fit_full_head(cached, recipe, seed)
    judges = {
        "original": lambda features: lead_over(feature_logits(original, features, classes)),
        "control": lambda features: score_heads(control, features)[0].cpu(),
        "protected": lambda features: lead_over(feature_logits(protected, features, classes)),
    }
    figures: dict[str, Any] = {"false_alarms": _FALSE_ALARMS, "attack": words}
    for name, judge in judges.items():
        scores = judge(cached.validation)
        threshold = threshold_for(scores[labels == 0], _FALSE_ALARMS)
        figures[name] = {
            "clean": asdict(
                rate(is_flagged(scores - threshold), data.validation.scenes, labels != PRISTINE)
            ),
            "attacked": asdict(rate(is_flagged(judge(attacked) - threshold), patches.scenes)),
        }
    return figures
