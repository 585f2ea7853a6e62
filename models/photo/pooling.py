"""How a hardened detector pools its patches, in training and in a verdict alike."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.compute.logits import LogitModel, adapted, two_classes
from rdfs.models.photo.heatmap import MAX_VOTE

# With more, a few sharp edges would decide alone.
_HIGHEST_POWER = 1.5


def contrast_of(patches: Tensor) -> Tensor:
    """For float N×C×H×W patches. Means of 2×2 pixels keep faint noise from counting as texture."""
    coarse = functional.avg_pool2d(255 * patches.float(), 2)
    steps = [coarse.diff(dim=axis).abs().mean(dim=(1, 2, 3)) for axis in (2, 3)]
    return steps[0] + steps[1] + 1


def texture_power(pristine: Tensor, manipulated: Tensor) -> float:
    """The power of its contrast by which a patch should weigh, from float twins.

    An attacker finds no cheap patches if each weighs as much as it costs to undo its edit. A median
    filter changes texture most, and CLAHE changes smooth areas as much.
    """
    cost = (255 * (manipulated - pristine)).square().mean(dim=(1, 2, 3)).add(0.1).log()
    (spread, together), _ = torch.stack([contrast_of(pristine).log(), cost]).cov()
    return round(float((together / spread).nan_to_num().clamp(0, _HIGHEST_POWER)), 1)


def bounded(votes: Tensor) -> Tensor:
    """Votes that level off smoothly at ±6, so that no patch can carry the verdict."""
    return MAX_VOTE * torch.tanh(votes / MAX_VOTE)


def weighted_mean(votes: Tensor, weights: Tensor) -> Tensor:
    return (bounded(votes) * weights).sum(dim=-1) / weights.sum(dim=-1)


class BagModel(LogitModel):
    """A patch detector as a model of bags, each of which stands for a photo.

    A bag's patches lie one under another, as one tall image, so an attack has one budget for all.
    """

    def __init__(self, detector: nn.Module, power: float) -> None:
        super().__init__()
        self.detector, self.power = adapted(detector), power

    def forward(self, bags: Tensor) -> Tensor:
        patches = patches_of(bags)
        votes = self.detector.suspicion_in(self.detector(patches))
        return two_classes(pooled(votes, patches, len(bags), self.power))


def pooled(votes: Tensor, patches: Tensor, bags: int, power: float) -> Tensor:
    """The score of each of so many bags, from the votes of their patches in order."""
    return weighted_mean(votes.view(bags, -1), contrast_of(patches).view(bags, -1) ** power)


def as_bags(patches: Tensor, size: int) -> Tensor:
    """N×C×P×P patches as bags of `size` neighbouring rows, each C×(size·P)×P."""
    return patches.unflatten(0, (-1, size)).transpose(1, 2).flatten(2, 3)


def patches_of(bags: Tensor) -> Tensor:
    return bags.unflatten(2, (-1, bags.shape[3])).transpose(1, 2).flatten(0, 1)
