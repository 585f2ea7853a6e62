"""What happens to an image before a network's first layer. Attacks see through all of it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.compute.devices import device_of
from rdfs.imaging.image_list import as_batch, as_stack
from rdfs.imaging.images import resized


def resize_like_a_file(images: Tensor, size: int) -> Tensor:
    """Float N×C×H×W at size×size. Whole grey levels give just what Pillow makes of their file."""
    if images.shape[2:] == (size, size):
        return images
    if not len(images):
        return images.new_empty(0, images.shape[1], size, size)
    levels = (255 * images.detach().float()).round().clamp(0, 255)
    exact = as_batch(np.stack([resized(pixels, size) for pixels in as_stack(levels.byte())]))
    # What rounding left over carries the gradient.
    rest = functional.interpolate(images - levels / 255, size, mode="bilinear", antialias=True)
    return (exact.to(images.device) / 255 + rest).to(images.dtype)


class Normalised(nn.Module):
    """A network behind `(x − mean) / std`. The two are in the metadata, and not in the weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        # Loading ignores this name, as it does for `DataParallel`.
        self.module = network
        for name, values in {"mean": mean, "std": std}.items():
            column = torch.tensor(values, device=device_of(network)).view(-1, 1, 1)
            self.register_buffer(name, column, persistent=False)
        self.training = network.training

    def forward(self, images: Tensor) -> Tensor:
        return self.module(((images - self.mean) / self.std).to(images.dtype))
