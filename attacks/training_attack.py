"""The quick attack inside each training step. It neither rounds nor waits for the device."""

import math

import torch
from torch import Tensor, nn

from rdfs.core.compute.batches import AdaptiveBatches, batch_size_for
from rdfs.core.compute.devices import (
    device_of,
    evaluating,
    exact_evaluation,
    with_gradients,
)
from rdfs.core.compute.logits import adapted
from rdfs.metrics.distortion import squared_error_at

_NOISE, _FIRST_STEP = 0.6, 1.2


def l2_radius(psnr: float, values: int) -> float:
    """The L2 length, on the scale of [0, 1], that leaves an image of so many values this PSNR."""
    return math.sqrt(squared_error_at(psnr, values)) / 255


def pgd_l2(
    model: nn.Module,
    images: Tensor,
    epsilon: Tensor | float,
    steps: int,
    start: Tensor | None = None,
) -> Tensor:
    """L2 PGD towards the pristine class, for adversarial training (Madry and colleagues, 2018).

    Returns each image's lowest-scoring iterate within `epsilon`, unrounded. The steps fall in size.
    The search begins at the edge of the ball in the direction `start`, where that is not zero.

    The first gradient is taken under a little noise: at the image itself it points only at the
    fragile traces, and a network learns to hide behind those. The noise does not stay, and the
    best iterate is kept, or the network would learn to detect the attack and nothing else.
    """
    suspicion_in = adapted(model).suspicion_in
    change = torch.zeros_like(images) if start is None else epsilon * _unit(start)
    best, lowest = images, torch.full_like(images[:, :, :1, :1], torch.inf)
    noise = _NOISE * epsilon * _unit(torch.randn_like(images))
    first = change.where(_length(change) > epsilon / 2, noise)
    with evaluating(model):
        for step in range(steps + 1):
            moved = (images + (change if step else first)).clamp(0, 1).requires_grad_()
            scores = suspicion_in(model(moved))[:, None, None, None]
            best = moved.detach().where(scores < lowest, best)
            lowest = scores.detach().fmin(lowest)
            if step < steps:
                (gradient,) = torch.autograd.grad(scores.sum(), moved)
                change = change - _FIRST_STEP * (1 - step / steps) * epsilon * _unit(gradient)
                change = change * (epsilon / _length(change)).clamp(max=1)
    return best


def attack_manipulated(
    detector: nn.Module, images: Tensor, to_attack: Tensor, psnr: float, steps: int
) -> Tensor:
    """The uint8 patches, with those that `to_attack` marks made to look pristine."""
    device, radius = device_of(detector), l2_radius(psnr, images[0].numel())
    result, manipulated = images.clone(), to_attack.nonzero()[:, 0]

    def attack(some: slice) -> None:
        attacked = pgd_l2(detector, images[manipulated[some]].to(device) / 255, radius, steps)
        result[manipulated[some]] = (255 * attacked).round().byte().to(images.device)

    if len(manipulated):
        with with_gradients(), exact_evaluation(detector):
            list(
                AdaptiveBatches(batch_size_for(device, images[0].numel())).over(
                    len(manipulated), attack
                )
            )
    return result


def _length(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True).clamp(min=1e-20)


def _unit(images: Tensor) -> Tensor:
    return images / _length(images)
