"""Compares a detector's gradients with what really happens when a pixel changes."""

import torch
from torch import Tensor
from torch.nn import functional

from rdfs.attacks.victim import Victim
from rdfs.compute.devices import device_of, exact_evaluation, with_gradients

_PIXELS = 16


def agreement(victim: Victim, images: Tensor, labels: Tensor) -> Tensor:
    """For each image, the cosine between the gradient and central differences of one level.

    They are compared at the steepest pixels and at random ones. True gradients give well over 0.5,
    and false ones about 0.
    """
    device, cosines = device_of(victim.model), []
    generator = torch.Generator().manual_seed(0)
    images, sides = images.to(device).float(), victim.sides(labels.to(device), None)
    with with_gradients(), exact_evaluation(victim.model):
        gradients = victim.gradient(images, sides)[1].flatten(1)
    for image, goal, gradient in zip(images, sides, gradients, strict=True):
        anywhere = torch.randperm(image.numel(), generator=generator)[:_PIXELS].to(device)
        pixels = torch.cat([gradient.abs().topk(_PIXELS).indices, anywhere])[:, None]
        margins = []
        for move in (-1, 1):
            trials = image.flatten().repeat(len(pixels), 1)
            trials.scatter_(1, pixels, (trials.gather(1, pixels) + move).clamp(0, 255))
            with exact_evaluation(victim.model):
                trials = trials.view(-1, *image.shape)
                margins.append(victim.margins(trials, goal.expand(len(trials), -1)))
        predicted, real = gradient[pixels[:, 0]].cpu(), (margins[1] - margins[0]).cpu()
        cosines.append(
            functional.cosine_similarity(predicted.double(), real.double(), dim=0, eps=1e-100)
        )
    return torch.stack(cosines).nan_to_num()
