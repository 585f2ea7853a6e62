"""What a network's training step minimises."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.attacks.training_attack import l2_radius, pgd_l2
from rdfs.core.classes import MANIPULATED, PRISTINE, OutputSpec
from rdfs.core.compute.distributed import DistributedContext
from rdfs.models import Detector
from rdfs.models.detector import with_features
from rdfs.training.bag_objective import bag_loss
from rdfs.training.recipes import Recipe
from rdfs.training.train_step import TrainStep

# At full strength from the start, the attack would leave nothing to learn from.
_RAMP = 0.15
# One manipulated patch in eight stays clean, so that the network keeps the fragile traces too.
_CLEAN_ONE_IN, _CLEAN_WEIGHT = 8, 4


def make_train_step(
    detector: Detector,
    recipe: Recipe,
    dtype: torch.dtype,
    ranks: DistributedContext,
    against: nn.Module | None = None,
    classes: OutputSpec | None = None,
) -> TrainStep:
    """A step on a batch of twins: uint8 twins×classes×C×P×P images, and their targets.

    The targets are indices into `classes`, which by default are the detector's own. With bags,
    the first dimension is two: bags×patches.
    """
    victim, output = detector if against is None else against, detector.info.output
    # A network that is hardened already would only unlearn against a weak attack.
    first_strength = 1.0 if detector.info.recipe.get("attack_psnr") else 0.05

    def loss_of(progress: Tensor, twins: Tensor, targets: Tensor) -> Tensor:
        ramp = (progress / _RAMP + first_strength).clamp(max=1)
        if recipe.bag > 1:
            return bag_loss(detector, recipe, ramp, twins)
        images, is_pristine = twins / 255, targets == PRISTINE
        weights = torch.where(is_pristine, recipe.pristine_weight, 1.0)
        if recipe.attack_psnr:
            clean = max(len(twins) // _CLEAN_ONE_IN, 1) if len(twins) > 1 else 0
            weights[:clean].masked_fill_(~is_pristine[:clean], _CLEAN_WEIGHT)
            epsilon = ramp * l2_radius(recipe.attack_psnr, images[0, 0].numel())
            manipulated = images[clean:, MANIPULATED]
            changes = pgd_l2(victim, manipulated, epsilon, recipe.attack_steps) - manipulated
            manipulated += changes
            if against is None:
                # Every second pristine twin gets the same change. If the change marked a class, a
                # network would learn to spot this one attack, and fall to any other.
                odd = slice(1 - clean % 2, None, 2)
                images[clean:, PRISTINE][odd].add_(changes[odd]).clamp_(0, 1)
        logits = _logits(detector, images.flatten(0, 1), recipe.feature_dropout)
        logits = output.aligned(logits, classes or output)
        losses = functional.cross_entropy(logits, targets.flatten(), reduction="none")
        return (weights.flatten() / weights.sum() * losses).sum()

    graph = all(getattr(model, "can_be_captured", False) for model in (detector, victim))
    rows = recipe.rows(len(output.classes))
    return TrainStep(detector, loss_of, recipe, dtype, graph=graph, rows=rows, ranks=ranks)


def _logits(detector: Detector, images: Tensor, feature_dropout: float) -> Tensor:
    if not feature_dropout:
        return detector(images)
    split = with_features(detector)
    return split.head(functional.dropout(split.extract(images), feature_dropout))
