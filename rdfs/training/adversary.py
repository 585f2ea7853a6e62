"""The quick attack that training runs inside each step. It makes no files, and never waits."""

import torch
from torch import Tensor, nn

from rdfs.compute.batches import Batches, batch_size_for
from rdfs.compute.devices import (
    device_of,
    evaluating,
    exact_evaluation,
    with_gradients,
)
from rdfs.compute.logits import scores_of

_NOISE, _FIRST_STEP = 0.6, 0.8


def radius_for(psnr: float, side: int) -> float:
    """The L2 length, on the scale of [0, 1], that leaves a square patch this PSNR."""
    return side * 10 ** (-psnr / 20)


def hidden(detector: nn.Module, images: Tensor, radius: Tensor | float, steps: int) -> Tensor:
    """Float images, each moved by `radius` at most to look pristine, in steps of falling size.

    The first gradient is taken under a little noise: at the image itself it points only at the
    fragile traces, and a network learns to hide behind those. The noise does not stay, and the
    best iterate is kept, or the network would learn to detect the attack and nothing else.
    """
    change, best = torch.zeros_like(images), images
    lowest = torch.full_like(images[:, :, :1, :1], torch.inf)
    noise = _NOISE * radius * _unit(torch.randn_like(images))
    with evaluating(detector):
        for step in range(steps + 1):
            moved = (images + (change if step else noise)).clamp(0, 1).requires_grad_()
            scores = scores_of(detector(moved))[:, None, None, None]
            best = moved.detach().where(scores < lowest, best)
            lowest = scores.detach().fmin(lowest)
            if step < steps:
                (gradient,) = torch.autograd.grad(scores.sum(), moved)
                change = change - _FIRST_STEP / (1 + step / 3) * radius * _unit(gradient)
                change = change * (radius / _length(change)).clamp(max=1)
    return best


def with_hidden_class(
    detector: nn.Module, images: Tensor, labels: Tensor, psnr: float, steps: int
) -> Tensor:
    """The uint8 patches, with the manipulated ones attacked."""
    device, radius = device_of(detector), radius_for(psnr, images.shape[-1])
    result, manipulated = images.clone(), labels.nonzero()[:, 0]

    def attack(some: slice) -> None:
        attacked = hidden(detector, images[manipulated[some]].to(device) / 255, radius, steps)
        result[manipulated[some]] = (255 * attacked).round().byte().to(images.device)

    if len(manipulated):
        with with_gradients(), exact_evaluation(detector):
            list(Batches(batch_size_for(device, images[0].numel())).over(len(manipulated), attack))
    return result


def _length(images: Tensor) -> Tensor:
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True).clamp(min=1e-20)


def _unit(images: Tensor) -> Tensor:
    return images / _length(images)
