"""Random (Deep) Feature Selection: frozen features, and a new head on a keyed subset."""

import copy
from dataclasses import asdict, replace
from typing import Any

from torch import nn

from rdfs.choosing import smallest_k, trade_off
from rdfs.compute.devices import DeviceLike, device_of, pick_device, with_gradients
from rdfs.data import Dataset
from rdfs.errors import require
from rdfs.evaluation import check_patch_size
from rdfs.keys import Key, check_selection
from rdfs.models import Detector, wrap
from rdfs.models.classical.learner import Learner
from rdfs.models.composite import width_of
from rdfs.models.info import COMPOSITE, Protection
from rdfs.progress import one_job
from rdfs.training.features import CachedFeatures, cache_features
from rdfs.training.finishing import check_false_alarms, finish
from rdfs.training.heads import fit_heads, only_head
from rdfs.training.recipes import HARDENED_FALSE_ALARMS, AnyHeadRecipe, head_recipe

# A key adds little to hardening, so there it may cost little.
_MAX_LOSS, _MAX_LOSS_IF_HARDENED = 0.02, 0.005


@one_job()
def protect(
    detector: Detector,
    data: Dataset,
    *,
    key: Key,
    k: int | None = None,
    max_loss: float | None = None,
    votes: int = 1,
    preset: str | None = None,
    seed: int = 0,
    device: DeviceLike = None,
    false_alarms: float | None = None,
    **settings: Any,
) -> Detector:
    """A new detector whose head reads only the `k` features that `key` selects.

    The original is unchanged. The result is as secret as the key, as its weights show the choice.

    Args:
        k: without it, the least K that costs at most `max_loss` of balanced accuracy on the
            validation images: 0.02, or 0.005 for a hardened detector. What that gains and loses
            is then in `info.accuracy["trade_off"]`.
        votes: how many heads vote, each on `k` features of its own.
        preset: `"paper"` for the published head recipe. The default is the detector's own preset.
        false_alarms: set the threshold to this false-alarm rate on the validation images.
        settings: fields of `HeadRecipe`, such as `hidden=(64,)`; or those of a classical head.
    """
    require(isinstance(key, Key), "key must be an rdfs.Key; see Key.generate and Key.load")
    require(seed >= 0, f"a seed is 0 or more, not {seed}")
    detector = wrap(detector)
    recipe = check_protection(detector, k, max_loss, votes, preset, false_alarms, settings)
    check_patch_size(detector, data)
    with with_gradients():
        frozen = copy.deepcopy(detector).to(pick_device(device))
    cached = cache_features(frozen, data, recipe, seed)
    hardened = cached.validation_attacked is not None
    if hardened:
        false_alarms = false_alarms or HARDENED_FALSE_ALARMS
    if max_loss is None:
        max_loss = _MAX_LOSS_IF_HARDENED if hardened else _MAX_LOSS
    keys = [key, *(Key(key.derive(b"rdfs/vote/1" + n.to_bytes(4))) for n in range(1, votes))]
    chosen = k or smallest_k(frozen, cached, keys, recipe, seed, max_loss, false_alarms)
    protected = protected_copy(frozen, data, cached, keys, chosen, recipe, seed, false_alarms)
    if k is None:
        protected.info.accuracy["trade_off"] = trade_off(
            frozen, protected, data, cached, recipe, seed
        )
    return protected


def check_protection(
    detector: Detector,
    k: int | None,
    max_loss: float | None,
    votes: int,
    preset: str | None,
    false_alarms: float | None,
    settings: dict[str, Any],
) -> AnyHeadRecipe:
    """The recipe for `protect`, if its arguments are right. This needs no images."""
    check_selection(1 if k is None else k, feature_count(detector))
    require(
        0 <= (max_loss or 0) < 0.5,
        f"the loss is a share from 0 to 0.5, such as 0.02; got {max_loss}",
    )
    require(
        1 <= votes <= (1 if detector.is_classical else 64), "votes are 1 to 64, and 1 for an SVM"
    )
    check_false_alarms(false_alarms)
    return head_recipe(replace(detector.info, preset=preset or detector.info.preset), settings)


def protected_copy(
    detector: Detector,
    data: Dataset,
    cached: CachedFeatures,
    keys: list[Key],
    k: int,
    recipe: AnyHeadRecipe,
    seed: int,
    false_alarms: float | None = None,
) -> Detector:
    """A frozen copy of the detector's features, under a head that is fitted on `cached`."""
    if isinstance(recipe, Learner):
        settings = detector.info.settings | asdict(recipe)
        info = replace(detector.info, protection=Protection(k, ()), settings=settings)
    else:
        info = replace(detector.info, protection=Protection(k, recipe.hidden, len(keys)))
    with with_gradients():
        head = only_head(fit_heads(cached, keys, k, recipe, seed))
        frozen = copy.deepcopy(detector.features).requires_grad_(False)
        protected = Detector(frozen, head, info).to(device_of(detector))
    finish(protected, data, recipe, seed, false_alarms)
    return protected


def feature_count(detector: Detector) -> int:
    """N, the number of features that a key chooses from."""
    require(
        not isinstance(detector.features, nn.Identity),
        "this network has no feature layer to select from; make it with "
        "rdfs.wrap(features=..., head=...)",
    )
    require(detector.info.architecture != COMPOSITE, "protect the members first, then combine them")
    return width_of(detector)
