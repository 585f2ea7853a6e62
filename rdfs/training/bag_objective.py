"""The loss that hardens a verdict on photos. A bag of patches of one photo stands for it."""

import torch
from torch import Tensor
from torch.nn import functional

from rdfs.attacks.training_attack import l2_radius, pgd_l2
from rdfs.models.detector import Detector
from rdfs.models.photo.pooling import BagModel, as_bags, patches_of, pooled
from rdfs.training.recipes import Recipe

# Each bag's budget lies so many dB around the recipe's, so that the defence fades slowly beyond it.
_BUDGETS = (-4.0, 1.0)
# This share of the attacks starts by undoing a part of the edit. That is worth twice the steps,
# and masked gradients do not hinder it.
_TOWARDS_TWIN = 0.75
# Of the pristine bags, these shares are processed as by a phone, and get their twin's change.
_PROCESSED, _CHANGED = 0.25, 0.25
# A soft photo cannot be defended at any price, so a manipulated bag's loss levels off at this.
_MAX_LOSS = 4.0
_PATCH_LOSS, _CLEAN_LOSS = 0.15, 0.5


def bag_loss(detector: Detector, recipe: Recipe, strength: Tensor, twins: Tensor) -> Tensor:
    """The mean loss of uint8 bags×patches×2×C×P×P twins, at that share of the attack's radius."""
    assert recipe.attack_psnr
    (count, size), power = twins.shape[:2], recipe.texture_power or 0
    pristine, clean = (as_bags(x / 255, size) for x in twins.flatten(0, 1).unbind(1))
    decibels = torch.empty_like(clean[:, :1, :1, :1]).uniform_(*_BUDGETS)
    epsilon = strength * l2_radius(recipe.attack_psnr, clean[0].numel()) * 10 ** (-decibels / 20)
    start = (pristine - clean) * (torch.rand_like(decibels) < _TOWARDS_TWIN)
    attacked = pgd_l2(BagModel(detector, power), clean, epsilon, recipe.attack_steps, start)
    # If the change marked a class, a network would learn to spot this one attack.
    draw = torch.rand_like(decibels)
    pristine = torch.where(draw < _PROCESSED, _as_from_a_phone(pristine), pristine)
    pristine = (pristine + (attacked - clean) * (draw > 1 - _CHANGED)).clamp(0, 1)

    patches = patches_of(torch.cat([pristine, attacked]))
    # One patch of each bag also comes as it is, so that the network keeps the fragile traces too.
    votes, unattacked = detector.suspicion(torch.cat([patches, twins[:, 0, 1] / 255])).split(
        [len(patches), count]
    )
    photos = _loss(pooled(votes, patches, 2 * count, power), recipe.pristine_weight)
    alone = _loss(votes, recipe.pristine_weight)
    alone = alone + _CLEAN_LOSS * functional.softplus(-unattacked).mean()
    return photos + _PATCH_LOSS * alone


def _loss(scores: Tensor, pristine_weight: float) -> Tensor:
    pristine, manipulated = scores.chunk(2)
    missed = _MAX_LOSS * torch.tanh(functional.softplus(-manipulated) / _MAX_LOSS)
    framed = functional.softplus(pristine)
    return (pristine_weight * framed.mean() + missed.mean()) / (1 + pristine_weight)


def _as_from_a_phone(bags: Tensor) -> Tensor:
    """Faint detail is smoothed away by Lee's filter, and what is left is sharpened."""
    noise, amount = torch.rand(2, len(bags), 1, 1, 1, device=bags.device)

    def local_mean(images: Tensor) -> Tensor:
        means = functional.avg_pool2d(patches_of(images), 3, 1, 1, count_include_pad=False)
        return as_bags(means, bags.shape[2] // bags.shape[3])

    with torch.autocast(bags.device.type, enabled=False):
        detail = 255 * (bags - local_mean(bags))
        variance = local_mean(detail.square())
        smooth = 255 * bags - detail * (1 - variance / (variance + (1 + 4 * noise) ** 2))
        return (smooth + amount * (smooth - local_mean(smooth))).round().clamp(0, 255) / 255
