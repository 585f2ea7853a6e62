"""The training pool: uint8 tiles of any size in one buffer, and the sampler that crops them."""

import copy
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rdfs.core.specs import MANIPULATED, PRISTINE
from rdfs.data.patches import Batch
from rdfs.imaging.images import Pixels


class TilePool:
    """Stacks of tiles in `pixels`, which may be mapped from a file and hold other things too.

    A crop is five numbers: where its first pixel lies in the buffer, the strides to the next row
    and column, its target and its scene. Flips and transposes only change the first three, so one
    gather cuts a batch.

    Args:
        stacks: each one's target, scene number, start, and its count, height and width.
        identity: changes whenever the tiles do.
    """

    def __init__(
        self, pixels: Pixels, stacks: Sequence[Sequence[int]], patch_size: int, identity: str = ""
    ) -> None:
        self.patch_size, self.identity = patch_size, identity
        # Torch warns of a read-only array, but nothing writes to this one.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self.pixels = torch.from_numpy(pixels)
        table = np.array(stacks, np.int64).reshape(-1, 6)
        self.stacks_by_class = [table[table[:, 0] == target] for target in (PRISTINE, MANIPULATED)]

    def __len__(self) -> int:
        """How many patches the pool would hold side by side."""
        area = sum(stacks[:, 3:].prod(axis=1).sum() for stacks in self.stacks_by_class)
        return int(area) // self.patch_size**2

    def near(self, device: torch.device) -> "TilePool":
        """The pool on a GPU that has ample room for it; otherwise it stays where it is."""
        if device.type != "cuda" or 4 * len(self.pixels) > torch.cuda.mem_get_info(device)[0]:
            return self
        moved = copy.copy(self)
        moved.pixels = self.pixels.to(device)
        return moved

    def cut(self, crops: Tensor) -> Batch:
        """The batch that …×5 crops describe. It keeps their leading dimensions."""
        origin, row_stride, column_stride = crops[..., None, None, None, :3].unbind(-1)
        steps = torch.arange(self.patch_size, device=self.pixels.device)
        index = (origin + row_stride * steps[:, None]) + column_stride * steps
        return Batch(self.pixels[index], crops[..., 3], crops[..., 4])


def sample_twins(
    pool: TilePool, count: int, rng: np.random.Generator, *, augment: bool = True
) -> Tensor:
    """About `count` random crops, as twins×classes×5, with the classes in order.

    Twins are crops of the same place in each class's version of one photo. Beside each other in a
    batch, the scene cancels out of their gradient, and the manipulation remains.
    """
    twins = count // len(pool.stacks_by_class)
    image, tile, down, across = rng.random((4, twins))
    flip_rows, flip_columns, transpose = rng.integers(1 + augment, size=(3, twins))
    last = pool.patch_size - 1
    crops = []
    for stacks in pool.stacks_by_class:
        target, scene, start, tiles, height, width = stacks[
            (image * len(stacks)).astype(np.int64)
        ].T
        top = (down * (height - last)).astype(np.int64) + last * flip_rows
        left = (across * (width - last)).astype(np.int64) + last * flip_columns
        origin = start + ((tile * tiles).astype(np.int64) * height + top) * width + left
        strides = np.stack([width * (1 - 2 * flip_rows), 1 - 2 * flip_columns])
        strides = np.where(transpose, strides[::-1], strides)
        crops.append(np.stack([origin, *strides, target, scene], axis=1))
    return torch.from_numpy(np.stack(crops, axis=1))
