"""Random (Deep) Feature Selection: frozen features, and a new head on a keyed subset."""

import copy
from typing import Annotated, Any

from pydantic import Field

from rdfs.core.compute.devices import DeviceLike, pick_device, with_gradients
from rdfs.core.errors import require
from rdfs.core.keys import Key, check_selection
from rdfs.core.progress import one_job
from rdfs.core.settings import FalseAlarmRate, NonNegativeInt, checked
from rdfs.data import Dataset
from rdfs.defences.select_k import smallest_k, trade_off
from rdfs.models import Detector, wrap
from rdfs.models.detector import with_features
from rdfs.training.features import cache_features
from rdfs.training.heads import protected_copy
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
    """Protect a detector by Random Deep Feature Selection (Barni and colleagues, 2020).

    The original is unchanged. The result is as secret as the key, as its weights show the choice.

    Args:
        detector: one with features. They are frozen, and a new head reads `k` of them.
        data: a data set, whose training and validation parts are used.
        key: selects the features.
        seed, device: as in `rdfs.train`.
        k: without it, the least K that costs at most `max_loss` of balanced accuracy on the
            validation images: 0.02, or 0.005 for a hardened detector. What that gains and loses
            is then in `info.accuracy["trade_off"]`.
        votes: how many heads vote, each on `k` features of its own.
        preset: `"paper"` for the published head recipe. The default is the detector's own preset.
        false_alarms: set the threshold to this false-alarm rate on the validation images.
        settings: fields of `HeadRecipe`, such as `hidden=(64,)`; or those of a classical head.

    Returns:
        A new detector.

    Example:
        >>> data = rdfs.PatchDataset("photos", task="median")
        >>> small = {"cached_patches": 100, "patches": 1000}
        >>> keyed = protect(rdfs.load("bsnet-median"), data, key=Key.generate(), k=30, **small)
        >>> keyed.info.protection.k
        30
    """
    require(isinstance(key, Key), "key must be an rdfs.Key; see Key.generate and Key.load")
    checked("seed", seed, NonNegativeInt)
    detector = with_features(wrap(detector))
    recipe = check_protection(detector, k, max_loss, votes, preset, false_alarms, settings)
    detector.info.input.require_accepts(data.input)
    if false_alarms is not None:
        data.output.require_pristine("a false-alarm rate")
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
    if k is None and data.output.pristine is not None:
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
    check_selection(1 if k is None else k, with_features(detector).feature_count())
    checked("max_loss", max_loss, Annotated[float, Field(ge=0, lt=0.5)] | None)
    checked("false_alarms", false_alarms, FalseAlarmRate | None)
    recipe = head_recipe(detector, settings, preset)
    checked("votes", votes, Annotated[int, Field(ge=1, le=recipe.max_votes)])
    return recipe
