"""What a network's training step minimises."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.compute.devices import device_of
from rdfs.compute.ranks import Team
from rdfs.models import Detector
from rdfs.training.adversary import hidden, radius_for
from rdfs.training.recipes import Recipe
from rdfs.training.stepper import Stepper

# At full strength from the start, the attack would leave nothing to learn from.
_RAMP = 0.15
# One manipulated patch in eight stays clean, so that the network keeps the fragile traces too.
_CLEAN_ONE_IN, _CLEAN_WEIGHT = 8, 4


def make_stepper(
    detector: Detector,
    recipe: Recipe,
    dtype: torch.dtype,
    team: Team,
    against: nn.Module | None = None,
) -> Stepper:
    """A step on pairs of a pristine and a manipulated patch, as uint8 N×2×1×P×P."""

    victim = detector if against is None else against

    @cache
    def constants(pairs: int) -> tuple[int, Tensor, Tensor, Tensor]:
        clean_rows = 2 * max(pairs // _CLEAN_ONE_IN, pairs > 1) if recipe.attack_psnr else 0
        weights = torch.tensor([recipe.pristine_weight, 1.0]).repeat(pairs)
        weights[1:clean_rows:2] = _CLEAN_WEIGHT
        shared = torch.arange(clean_rows // 2, pairs).view(-1, 1, 1, 1) % 2
        tensors = (torch.arange(2 * pairs) % 2, weights / weights.sum(), shared)
        labels, weights, shared = (each.to(device_of(detector)) for each in tensors)
        return clean_rows, labels, weights, shared

    def loss_of(pairs: Tensor, progress: Tensor) -> Tensor:
        clean_rows, labels, weights, shared = constants(len(pairs))
        images = pairs.flatten(0, 1) / 255
        if recipe.attack_psnr:
            ramp = (progress / _RAMP + 0.05).clamp(max=1)
            radius = ramp * radius_for(recipe.attack_psnr, images.shape[-1])
            rows = slice(clean_rows + 1, None, 2)
            changes = hidden(victim, images[rows], radius, recipe.attack_steps) - images[rows]
            images[rows] += changes
            if against is None:
                # Half the pristine twins get the same change. If it marked a class, a network would
                # learn to spot this one attack, and fall to any other.
                images[clean_rows::2] = (images[clean_rows::2] + changes * shared).clamp(0, 1)
        if recipe.feature_dropout:
            kept = functional.dropout(detector.extract(images), recipe.feature_dropout)
            logits = detector.head(kept)
        else:
            logits = detector(images)
        return (weights * functional.cross_entropy(logits, labels, reduction="none")).sum()

    graph = all(getattr(model, "can_be_captured", False) for model in (detector, victim))
    rows = recipe.batch_size // 2
    return Stepper(detector, loss_of, recipe, dtype, graph=graph, rows=rows, team=team)
