"""Fits heads for many keys at once, on features that are computed once."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rdfs.data import PatchDataset
from rdfs.data.pool import cut_crops
from rdfs.devices import device_of, fast_dtype, seeded, with_gradients
from rdfs.keys import Key
from rdfs.models import Detector
from rdfs.models.heads import HeadBank
from rdfs.progress import progress
from rdfs.scoring import run_batched
from rdfs.training.recipes import HeadRecipe
from rdfs.training.stepper import Stepper

_CROPS_AT_ONCE = 2048
# Weights and activations of the heads fitted together: a CPU's cache, or a share of a GPU.
_GROUP_VALUES = {"cpu": 2_000_000}
_ACCELERATOR_GROUP_VALUES = 100_000_000


@dataclass(frozen=True)
class CachedFeatures:
    """A frozen network's features of training crops and of the validation patches."""

    train: Tensor
    train_labels: Tensor
    validation: Tensor
    validation_labels: Tensor
    mean: Tensor
    scale: Tensor


def features_of(detector: Detector, images: Tensor) -> Tensor:
    """N×features for uint8 patches."""
    return run_batched(detector.features, images, device_of(detector)).flatten(1)


def cache_features(
    detector: Detector, data: PatchDataset, recipe: HeadRecipe, seed: int
) -> CachedFeatures:
    """The one pass through the convolutions that all keys and all values of K share."""
    data.require_parts("train", "validation")
    count = min(recipe.cached_patches, max(16 * len(data.train), 2))
    crops = data.train.draw(count, np.random.default_rng(seed), augment=recipe.augment)
    parts, labels = [], []
    for some in progress(crops.split(_CROPS_AT_ONCE), "computing features", "batch"):
        images, some_labels = cut_crops(data.train.pixels, some, data.patch_size)
        parts.append(features_of(detector, images))
        labels.append(some_labels)
    train, device = torch.cat(parts), device_of(detector)
    deviation, mean = torch.std_mean(train, dim=0)
    # Without a floor, a feature that is all but dead would blow up where it does fire.
    scale = deviation.clamp(min=max(1e-2 * deviation.mean().item(), 1e-12))
    validation = features_of(detector, data.validation.images)
    return CachedFeatures(
        train,
        torch.cat(labels).to(device),
        validation,
        data.validation.labels.to(device),
        mean,
        scale,
    )


def fit_heads(
    cached: CachedFeatures, keys: Sequence[Key], k: int, recipe: HeadRecipe, seed: int
) -> HeadBank:
    """One head for each key. Each comes out as it would alone, up to rounding and dropout."""
    device = cached.train.device
    widths = [k, *recipe.hidden, 1]
    per_head = sum((recipe.batch_size + a) * b for a, b in pairwise(widths))
    per_head += recipe.batch_size * k
    group = max(1, _GROUP_VALUES.get(device.type, _ACCELERATOR_GROUP_VALUES) // per_head)
    with with_gradients(), seeded(seed, device):
        bank = HeadBank(len(keys), k, recipe.hidden).to(device).requires_grad_(False)
        whole = bank.state_dict()
        for start in progress(range(0, len(keys), group), f"fitting heads, K={k}", "group"):
            heads = _untrained(cached, keys[start : start + group], k, recipe, seed)
            for name, tensor in _fit_group(heads, cached, recipe, seed).items():
                whole[name][start : start + group] = tensor
    return bank.eval()


def _untrained(
    cached: CachedFeatures, keys: Sequence[Key], k: int, recipe: HeadRecipe, seed: int
) -> HeadBank:
    heads = HeadBank(len(keys), k, recipe.hidden, recipe.dropout)
    for number, key in enumerate(keys):
        heads.indices[number] = torch.tensor(key.select(k, cached.train.shape[1]))
        start = key.derive(b"rdfs/weights/" + hashlib.sha256(str(seed).encode()).digest())
        generator = torch.Generator().manual_seed(int.from_bytes(start[:8]))
        for weight in heads.weights:
            bound = weight.shape[1] ** -0.5
            weight.data[number].uniform_(-bound, bound, generator=generator)
    heads.to(cached.train.device)
    heads.mean[:, 0], heads.scale[:, 0] = cached.mean[heads.indices], cached.scale[heads.indices]
    return heads


def _fit_group(
    heads: HeadBank, cached: CachedFeatures, recipe: HeadRecipe, seed: int
) -> dict[str, Tensor]:
    """The group's weights, each head's as they were when it stopped."""
    device, (keys, k) = cached.train.device, heads.indices.shape
    dtype = fast_dtype(device) if recipe.mixed_precision else torch.float32
    # Features that several heads read are kept once.
    columns, positions = heads.indices.unique(return_inverse=True)
    table = (
        cached.train[:, columns].sub_(cached.mean[columns]).div_(cached.scale[columns]).to(dtype)
    )
    targets = cached.train_labels.float()

    def loss_of(rows: Tensor) -> Tensor:
        batch = table.index_select(0, rows)
        if k == len(columns):
            values = batch.expand(keys, -1, -1)
        else:
            values = batch.T.contiguous().index_select(0, positions.flatten()).view(keys, k, -1).mT
        return _losses(heads.score_standardised(values), targets[rows]).sum()

    stepper = Stepper(heads.parameters(), loss_of, recipe, dtype, graph=True)
    rng = np.random.default_rng(seed)
    final = {name: tensor.clone() for name, tensor in heads.state_dict().items()}
    lowest = torch.full((keys,), torch.inf, device=device)
    stale = torch.zeros(keys, dtype=torch.int64, device=device)
    running = torch.ones(keys, dtype=torch.bool, device=device)
    for steps in recipe.epochs():
        heads.train()
        rows = torch.from_numpy(rng.integers(len(table), size=(len(steps), recipe.batch_size)))
        for step, batch_rows in zip(steps, rows.to(device), strict=True):
            stepper(step, batch_rows)
        for name, tensor in heads.state_dict().items():
            final[name][running] = tensor[running]
        if recipe.patience:
            losses = _losses(score_heads(heads.eval(), cached.validation), cached.validation_labels)
            improved = losses < lowest - recipe.min_improvement
            lowest, stale = torch.where(improved, losses, lowest), (stale + 1) * ~improved
            running &= stale < recipe.patience
            if not running.any():
                break
    return final


def _losses(scores: Tensor, labels: Tensor) -> Tensor:
    targets = labels.float().expand_as(scores)
    each = functional.binary_cross_entropy_with_logits(scores.float(), targets, reduction="none")
    return each.mean(dim=1)


def score_heads(heads: HeadBank, features: Tensor) -> Tensor:
    """Every head's scores of N×features, as keys×N."""
    widest = max(weight.shape[1] for weight in heads.weights)
    rows = max(64, 8_000_000 // (len(heads.indices) * widest))
    with torch.no_grad():
        return torch.cat([heads(some) for some in features.split(rows)], dim=1)
