"""Fits small dense networks for many keys at once, as batched products."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rdfs.core.compute.batches import AdaptiveBatches
from rdfs.core.compute.devices import fast_dtype, seeded, with_gradients
from rdfs.core.compute.precision import exact_float32
from rdfs.core.keys import Key
from rdfs.core.progress import one_job, progress
from rdfs.metrics.classification import class_weights
from rdfs.models.heads import HeadBank, head_logits
from rdfs.training.features import CachedFeatures
from rdfs.training.recipes import HeadRecipe
from rdfs.training.train_step import TrainStep

# Weights and activations of the heads fitted together: a CPU's cache, or a share of a GPU.
_GROUP_VALUES = {"cpu": 2_000_000}
_ACCELERATOR_GROUP_VALUES = 100_000_000


@one_job()
def fit_dense_heads(
    cached: CachedFeatures, keys: Sequence[Key], k: int, recipe: HeadRecipe, seed: int
) -> HeadBank:
    """One head for each key. Each comes out as it would alone, up to rounding and dropout."""
    device = cached.train.device
    widths = [k, *recipe.hidden, len(cached.classes.classes) - 1]
    per_head = sum((recipe.batch_size + a) * b for a, b in pairwise(widths))
    per_head += recipe.batch_size * k
    group = max(1, _GROUP_VALUES.get(device.type, _ACCELERATOR_GROUP_VALUES) // per_head)
    with with_gradients(), seeded(seed, device), exact_float32(device):
        bank = (
            HeadBank(len(keys), k, recipe.hidden, classes=widths[-1] + 1)
            .to(device)
            .requires_grad_(False)
        )
        weights = bank.state_dict()

        def fit_group(some: slice) -> None:
            heads = _untrained(cached, keys[some], k, recipe, seed)
            for name, tensor in _fit_group(heads, cached, recipe, seed).items():
                weights[name][some] = tensor

        groups = AdaptiveBatches(min(group, len(keys))).over(len(keys), fit_group)
        list(progress(groups, f"fitting heads, K={k}", "group", total=math.ceil(len(keys) / group)))
    return bank.eval()


def _untrained(
    cached: CachedFeatures, keys: Sequence[Key], k: int, recipe: HeadRecipe, seed: int
) -> HeadBank:
    heads = HeadBank(len(keys), k, recipe.hidden, recipe.dropout, len(cached.classes.classes))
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
    targets = cached.train_labels.float() if cached.train_targets is None else cached.train_targets

    def loss_of(progress: Tensor, rows: Tensor) -> Tensor:
        batch = table.index_select(0, rows)
        if not torch.is_autocast_enabled(device.type):
            batch = batch.float()
        if k == len(columns):
            values = batch.expand(keys, -1, -1)
        else:
            values = batch.T.contiguous().index_select(0, positions.flatten()).view(keys, k, -1).mT
        return _losses(heads.score_standardised(values), targets[rows], recipe).sum()

    with closing(TrainStep(heads, loss_of, recipe, dtype, graph=True)) as train_step:
        return _run_epochs(heads, train_step, cached, recipe, seed)


def _run_epochs(
    heads: HeadBank, train_step: TrainStep, cached: CachedFeatures, recipe: HeadRecipe, seed: int
) -> dict[str, Tensor]:
    device, keys = cached.train.device, len(heads.indices)
    rng = np.random.default_rng(seed)
    final = {name: tensor.clone() for name, tensor in heads.state_dict().items()}
    lowest = torch.full((keys,), torch.inf, device=device)
    stale = torch.zeros(keys, dtype=torch.int64, device=device)
    running = torch.ones(keys, dtype=torch.bool, device=device)
    for steps in recipe.epochs():
        heads.train()
        rows = _balanced_rows(cached.train_labels, (len(steps), recipe.batch_size), rng)
        for step, batch_rows in zip(steps, rows.to(device), strict=True):
            train_step(step, batch_rows)
        for name, tensor in heads.state_dict().items():
            final[name][running] = tensor[running]
        if recipe.patience:
            leads = head_logits(heads.eval(), cached.validation)[..., 1:]
            losses = _losses(leads, cached.validation_labels, recipe)
            improved = losses < lowest - recipe.min_improvement
            lowest = torch.where(improved, losses, lowest)
            stale = (stale + 1).masked_fill(improved, 0)
            running &= stale < recipe.patience
            if not running.any():
                break
    return final


def _balanced_rows(labels: Tensor, shape: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """Random rows, in which each class is as likely as any other."""
    weights = class_weights(labels.cpu()).numpy()
    if weights.min() == weights.max():
        return torch.from_numpy(rng.integers(len(weights), size=shape))
    return torch.from_numpy(rng.choice(len(weights), shape, p=weights / weights.sum()))


def _losses(leads: Tensor, labels: Tensor, recipe: HeadRecipe) -> Tensor:
    """Each key's mean loss. With two classes, the labels may be probabilities."""
    targets, leads = labels.float().expand(leads.shape[:2]), leads.float()
    if leads.shape[2] == 1:
        losses = functional.binary_cross_entropy_with_logits(
            leads[..., 0], targets, reduction="none"
        )
    else:
        logits = functional.pad(leads, (1, 0))
        losses = logits.logsumexp(dim=2) - logits.gather(2, targets.long()[..., None])[..., 0]
        targets = targets.clamp(max=1)
    return (losses * (targets + recipe.pristine_weight * (1 - targets))).mean(dim=1)
