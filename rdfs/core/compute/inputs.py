"""Checks and converts the images and labels that a model is to be given."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rdfs.core.errors import require

_ROUNDING_ERROR = 1e-5


def as_tensor(values: Tensor | ArrayLike) -> Tensor:
    # A copy, since a tensor made in inference mode cannot enter autograd.
    return values.detach().clone() if isinstance(values, Tensor) else torch.tensor(np.array(values))


def as_pixels(images: Tensor | ArrayLike) -> Tensor:
    """uint8 N×C×H×W. Floats in [0, 1] are rounded, as saving them would."""
    pixels = images.detach() if isinstance(images, Tensor) else as_tensor(images)
    require(pixels.ndim == 4, f"images must be N×C×H×W, not of shape {tuple(pixels.shape)}")
    if pixels.dtype == torch.uint8:
        return pixels
    require(pixels.is_floating_point(), f"images must be uint8 or float, not {pixels.dtype}")
    if pixels.numel():
        low, high = (bound.item() for bound in pixels.aminmax())
        require(
            low >= -_ROUNDING_ERROR and high <= 1 + _ROUNDING_ERROR,
            f"float images must lie in [0, 1], but these run from {low:.3g} to {high:.3g}; "
            "move any normalisation into the model",
        )
    return (pixels.float() * 255).round().to(torch.uint8)


def as_classes(name: str, values: Tensor | ArrayLike, count: int) -> Tensor:
    """One class number for each image. A single number stands for all."""
    classes = as_tensor(values).cpu()
    classes = classes.expand(count) if classes.ndim == 0 else classes
    require(
        classes.shape == (count,),
        f"{name} must hold one class for each of {count} images, not shape {tuple(classes.shape)}",
    )
    require((classes == classes.long()).all(), f"{name} must be whole numbers")
    return classes.long()


def with_gradient_of(surrogate: Tensor, value: Tensor) -> Tensor:
    """Exactly `value`, but differentiated as `surrogate`."""
    return value.detach() + (surrogate - surrogate.detach())


def linearised(values: Tensor, inputs: Tensor, gradients: Tensor) -> Tensor:
    """N values whose gradients at N inputs are known already, so that no graph need be kept."""
    return with_gradient_of((inputs * gradients).flatten(1).sum(dim=1), values)


def grey_of(images: Tensor) -> Tensor:
    """Float N×3×H×W as the grey that reading its file gives, with a gradient."""
    if images.shape[1] == 1:
        return images

    def luma(colours: Tensor) -> Tensor:
        red, green, blue = colours.split(1, dim=1)
        # Pillow's ITU-R 601 weights, which are exact in float32 on whole levels.
        return (19595 * red + 38470 * green + 7471 * blue) / 2**16

    levels = (luma((255 * images.detach().float()).round()) + 0.5).floor()
    return with_gradient_of(luma(images.float()), levels / 255)
