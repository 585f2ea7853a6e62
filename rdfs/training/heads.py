"""Heads for many keys, of whichever kind the recipe is for."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.compute.devices import device_of, with_gradients
from rdfs.core.compute.parallel import parallel_map
from rdfs.core.keys import Key
from rdfs.core.progress import progress
from rdfs.data.base import Dataset
from rdfs.metrics.classification import class_weights
from rdfs.models.classical.learner import FittedBank, FittedHead, Learner
from rdfs.models.detector import FeatureDetector
from rdfs.models.heads import HeadBank, KeyedHead
from rdfs.training.calibration import finish
from rdfs.training.dense_heads import fit_dense_heads
from rdfs.training.features import CachedFeatures
from rdfs.training.recipes import AnyHeadRecipe

Bank = HeadBank | FittedBank
_COSTS = (1e-3, 1e-2, 1e-1, 1.0)


def fit_heads(
    cached: CachedFeatures, keys: Sequence[Key], k: int, recipe: AnyHeadRecipe, seed: int
) -> Bank:
    """One head for each key, as it would come out alone.

    With all features selected, a classical head is the same for every key, and there is just one.
    """
    if not isinstance(recipe, Learner):
        return fit_dense_heads(cached, keys, k, recipe, seed)
    samples, count = cached.samples(), cached.train.shape[1]
    keys = keys[:1] if k == count else keys

    def fit(key: Key) -> FittedHead:
        # The keys fill the cores, and threads within each fit would only get in their way.
        with threadpool_limits(1 if len(keys) > 1 else None, "openmp"):
            return FittedHead.fit(recipe, samples, key.select(k, count), seed)

    heads = progress(parallel_map(fit, keys), f"fitting heads, K={k}", "key", total=len(keys))
    return FittedBank(heads).to(cached.train.device)


def fit_full_head(cached: CachedFeatures, recipe: AnyHeadRecipe, seed: int) -> Bank:
    """One head on all the features, in a bank of its own."""
    # Any key selects them all. It only seeds a dense head's starting weights.
    return fit_heads(cached, [Key.throwaway(seed, 0)], cached.train.shape[1], recipe, seed)


def fit_linear_head(cached: CachedFeatures) -> nn.Linear:
    """Logistic regression on all the features, with the penalty that validates best."""
    from sklearn.linear_model import LogisticRegression

    mean, scale = cached.mean.cpu(), cached.scale.cpu()
    train, validation = ((part.cpu() - mean) / scale for part in (cached.train, cached.validation))
    labels, count = cached.validation_labels.cpu(), len(cached.classes.classes)
    regression = LogisticRegression(class_weight="balanced", max_iter=1000, warm_start=True)
    trials = []
    for cost in _COSTS:
        weights = np.full(len(train), cost)  # Against a fixed penalty.
        regression.fit(train.numpy(), cached.train_labels.cpu().numpy(), weights)
        # With two classes, scikit-learn gives only the second's logit.
        weight, bias = (
            torch.tensor(np.concatenate([0 * rows, rows])[-count:], dtype=torch.float32)
            for rows in (regression.coef_, regression.intercept_)
        )
        losses = functional.cross_entropy(validation @ weight.T + bias, labels, reduction="none")
        trials.append((float(class_weights(labels) @ losses.double()), weight / scale, bias))
    _, weight, bias = min(trials, key=lambda trial: trial[0])
    head = nn.utils.skip_init(nn.Linear, len(mean), count)
    head.load_state_dict({"weight": weight, "bias": bias - weight @ mean})
    return head.to(cached.train.device)


def fit_attacker_heads(
    cached: CachedFeatures, count: int, k: int, recipe: AnyHeadRecipe, seed: int
) -> Bank:
    """Heads under an attacker's own keys. An experiment's defender has the numbers from 0."""
    keys = [Key.throwaway(seed, -1 - number) for number in range(count)]
    return fit_heads(cached, keys, k, recipe, seed)


def protected_copy(
    detector: FeatureDetector,
    data: Dataset,
    cached: CachedFeatures,
    keys: list[Key],
    k: int,
    recipe: AnyHeadRecipe,
    seed: int,
    false_alarms: float | None = None,
) -> FeatureDetector:
    """A frozen copy of the detector's features, under a keyed head that is fitted on `cached`."""
    with with_gradients():
        order = detector.info.output.order_in(data.output)
        head = only_head(fit_heads(cached, keys, k, recipe, seed), order)
        info = recipe.recorded_in(detector.info, k, len(keys))
        assert info.protection
        protected = detector.with_head(
            head, replace(info, protection=replace(info.protection, order=order))
        )
        protected.features = copy.deepcopy(detector.features).requires_grad_(False)
    finish(protected.to(device_of(detector)), data, asdict(recipe), seed, false_alarms)
    return protected


def only_head(bank: Bank, order: Sequence[int] = (0, 1)) -> nn.Module:
    """The bank as a detector's head. Several dense heads vote."""
    if isinstance(bank, FittedBank):
        return bank[0]
    votes, k = bank.indices.shape
    head = KeyedHead(k, [weight.shape[1] for weight in bank.weights][1:], votes, order)
    head.load_state_dict(bank.state_dict())
    return head.to(bank.indices.device)


def packed(bank: Bank) -> dict[str, Tensor]:
    """The bank's tensors for a cache. Fifty dense heads on all features are large, so halved."""
    halve = isinstance(bank, HeadBank)
    return {n: t.half() if halve and "weights" in n else t for n, t in bank.state_dict().items()}


def unpacked(tensors: Mapping[str, Tensor], recipe: AnyHeadRecipe, feature_count: int) -> Bank:
    if not isinstance(recipe, Learner):
        keys, k = tensors["indices"].shape
        classes = 1 + tensors[f"biases.{len(recipe.hidden)}"].shape[2]
        bank = HeadBank(keys, k, recipe.hidden, classes=classes).eval()
        bank.load_state_dict(tensors)
        return bank
    heads: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for path, tensor in tensors.items():
        number, name = path.split(".")
        heads[int(number)][name] = tensor
    return FittedBank(FittedHead(recipe, heads[number], feature_count) for number in sorted(heads))
