"""Operations that an attacked image may have to survive.

Each gives the real 8-bit result. Gradients pass straight through JPEG and rounding.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rdfs.core.compute.inputs import with_gradient_of
from rdfs.imaging.manipulations import (
    MANIPULATIONS,
    Setting,
    alternatives,
    compress_jpeg,
    parse_step,
)

# Grey levels N×C×H×W, a setting and a generator, to grey levels.
Operation = Callable[[Tensor, float, torch.Generator], Tensor]


def _jpeg(levels: Tensor, quality: float, generator: torch.Generator) -> Tensor:
    rounded = levels.detach().round().to("cpu", torch.uint8).permute(0, 2, 3, 1).squeeze(3).numpy()
    decoded = torch.from_numpy(
        np.stack([compress_jpeg(image, round(quality)) for image in rounded])
    )
    return with_gradient_of(
        levels, decoded.view(*decoded.shape[:3], -1).permute(0, 3, 1, 2).to(levels)
    )


def _noise(levels: Tensor, sigma: float, generator: torch.Generator) -> Tensor:
    return levels + sigma * torch.randn(levels.shape[1:], generator=generator).to(levels)


def _warp(
    levels: Tensor, scale: float = 1, degrees: float = 0, x: float = 0, y: float = 0
) -> Tensor:
    """Cubic resampling about the centre. The size stays, with the border mirrored."""
    if levels.is_mps:  # MPS lacks cubic resampling, and the gradient of any.
        return _warp(levels.cpu(), scale, degrees, x, y).to(levels.device)
    height, width = levels.shape[2:]
    cos, sin = (part(math.radians(degrees)) / scale for part in (math.cos, math.sin))
    matrix = [
        [cos, -sin * height / width, -2 * x / width],
        [sin * width / height, cos, -2 * y / height],
    ]
    grid = functional.affine_grid(levels.new_tensor([matrix]), [1, 1, height, width], False)
    grid = grid.expand(len(levels), -1, -1, -1)
    return functional.grid_sample(levels, grid, "bicubic", "reflection", align_corners=False)


def _shift(levels: Tensor, pixels: float, generator: torch.Generator) -> Tensor:
    reach = round(pixels)
    x, y = torch.randint(-reach, reach + 1, (2,), generator=generator).tolist()
    return _warp(levels, x=x, y=y)


# Each with its setting, and whether it is random even at a fixed setting.
TRANSFORMATIONS: dict[str, tuple[Operation, Setting, bool]] = {
    "jpeg": (_jpeg, MANIPULATIONS["jpeg"].setting, False),
    "resize": (lambda x, scale, _: _warp(x, scale=scale), MANIPULATIONS["resize"].setting, False),
    "awgn": (_noise, MANIPULATIONS["awgn"].setting, True),
    "brightness": (lambda x, add, _: x + add, Setting("grey levels to add", 10, -255, 255), False),
    "shift": (_shift, Setting("longest shift in pixels", 1, 1, 64, step=1), True),
    "rotate": (
        lambda x, angle, _: _warp(x, degrees=angle),
        Setting("degrees", 1, -180, 180),
        False,
    ),
}


@dataclass(frozen=True)
class Transformation:
    """One operation, with a setting drawn between two bounds."""

    name: str
    low: float
    high: float

    @property
    def is_random(self) -> bool:
        return self.low != self.high or TRANSFORMATIONS[self.name][2]

    def __call__(self, levels: Tensor, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        setting = self.low + (self.high - self.low) * torch.rand(1, generator=generator).item()
        result = TRANSFORMATIONS[self.name][0](levels, setting, generator).clamp(0, 255)
        return with_gradient_of(result, result.round())


def parse_transformations(text: str) -> list[Transformation]:
    """From text such as `jpeg:90|rotate:-2..2`."""
    settings = {name: setting for name, (_, setting, _) in TRANSFORMATIONS.items()}
    return [
        Transformation(*parse_step(option, "transformation", settings))
        for option in alternatives(text)
    ]


def drawn(text: str, draws: int) -> list[Transformation]:
    """Each transformation that `text` names; the random ones `draws` times."""
    return [t for t in parse_transformations(text) for _ in range(draws if t.is_random else 1)]


def fresh_trials(text: str) -> list[tuple[Transformation, int]]:
    """Transformations with seeds that no search uses, in equal numbers, to measure survival."""
    transformations = parse_transformations(text)
    repeats = 8 if any(transformation.is_random for transformation in transformations) else 1
    return [
        (transformation, 2**31 + seed)
        for transformation in transformations
        for seed in range(repeats)
    ]
