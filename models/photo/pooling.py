"""How a hardened detector pools its patches, in training and in a verdict alike."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.compute.logits import LogitModel, adapted, two_classes
from rdfs.models.photo.heatmap import MAX_VOTE


def texture_weights(patches: Tensor) -> Tensor:
    """A weight for each of float N×C×H×W patches: its contrast to the power 1.5.

    The squared error that it takes to turn a patch's vote grows about as fast, so an attacker
    finds no cheap patches. Means of 2×2 pixels keep faint noise from buying a flat patch a say.
    """
    coarse = functional.avg_pool2d(255 * patches.float(), 2)
    steps = [coarse.diff(dim=axis).abs().mean(dim=(1, 2, 3)) for axis in (2, 3)]
    return (steps[0] + steps[1] + 1) ** 1.5


def bounded(votes: Tensor) -> Tensor:
    """Votes that level off smoothly at ±6, so that no patch can carry the verdict."""
    return MAX_VOTE * torch.tanh(votes / MAX_VOTE)


def weighted_mean(votes: Tensor, weights: Tensor) -> Tensor:
    return (bounded(votes) * weights).sum(dim=-1) / weights.sum(dim=-1)


class BagModel(LogitModel):
    """A patch detector as a model of bags, each of which stands for a photo.

    A bag's patches lie one under another, as one tall image, so an attack has one budget for all.
    """

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = adapted(detector)

    def forward(self, bags: Tensor) -> Tensor:
        patches = patches_of(bags)
        votes = self.detector.suspicion_in(self.detector(patches))
        return two_classes(pooled(votes, patches, len(bags)))


def pooled(votes: Tensor, patches: Tensor, bags: int) -> Tensor:
    """The score of each of so many bags, from the votes of their patches in order."""
    return weighted_mean(votes.view(bags, -1), texture_weights(patches).view(bags, -1))


def as_bags(patches: Tensor, size: int) -> Tensor:
    """N×C×P×P patches as bags of `size` neighbouring rows, each C×(size·P)×P."""
    return patches.unflatten(0, (-1, size)).transpose(1, 2).flatten(2, 3)


def patches_of(bags: Tensor) -> Tensor:
    return bags.unflatten(2, (-1, bags.shape[3])).transpose(1, 2).flatten(0, 1)
