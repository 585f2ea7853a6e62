"""The training pool: uint8 tiles of any size in one buffer, and the sampler that crops them."""

import copy
import warnings
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from rdfs.data.mapped import release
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
        channels: 3 if each pixel is three bytes in a row.
        are_images: each tile is one whole image, which is never cropped and stays upright.
    """

    def __init__(
        self,
        pixels: Pixels,
        stacks: Sequence[Sequence[int]],
        patch_size: int,
        identity: str = "",
        *,
        classes: int = 2,
        channels: int = 1,
        are_images: bool = False,
    ) -> None:
        self.patch_size, self.identity = patch_size, identity
        self.channels, self.are_images, self._array = channels, are_images, pixels
        # Torch warns of a read-only array, but nothing writes to this one.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self.pixels = torch.from_numpy(pixels)
        table = np.array(stacks, np.int64).reshape(-1, 6)
        self.stacks_by_class = [table[table[:, 0] == target] for target in range(classes)]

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
        if self.are_images and self.pixels.is_cpu:
            images = self._whole_images(crops.flatten(0, -2)).unflatten(0, crops.shape[:-1])
            return Batch(images, crops[..., 3], crops[..., 4])
        origin, row_stride, column_stride = crops[..., None, None, None, :3].unbind(-1)
        steps = torch.arange(self.patch_size, device=self.pixels.device)
        if self.channels > 1:
            origin = origin + steps[: self.channels, None, None]
        index = (origin + row_stride * steps[:, None]) + column_stride * steps
        return Batch(self.pixels[index], crops[..., 3], crops[..., 4])

    def _whole_images(self, crops: Tensor) -> Tensor:
        """What the gather would give, by plain copies, which a CPU makes far faster."""
        side = self.patch_size
        images = np.empty((len(crops), side, side, self.channels), np.uint8)
        for image, (origin, _, stride, *_) in zip(images, crops.tolist(), strict=True):
            start = origin + min(stride, 0) * (side - 1)
            stored = self._array[start : start + image.size].reshape(image.shape)
            image[:] = stored if stride > 0 else cv2.flip(stored, 1).reshape(image.shape)
        release(self._array)
        return torch.from_numpy(images).permute(0, 3, 1, 2)


def each_image(pool: TilePool, *, augment: bool) -> Tensor:
    """The N×5 crops of all the images in a pool of them; and with `augment`, mirrored as well."""
    target, scene, start, _, _, width = np.concatenate(pool.stacks_by_class).T
    step = np.full_like(start, pool.channels)
    crops = [np.stack([start, width * step, step, target, scene], axis=1)]
    if augment:
        crops.append(np.stack([start + (width - 1) * step, width * step, -step, target, scene], 1))
    return torch.from_numpy(np.concatenate(crops))


def sample_twins(
    pool: TilePool, count: int, rng: np.random.Generator, *, augment: bool = True, bag: int = 1
) -> Tensor:
    """About `count` random crops, as twins×classes×5, with the classes in order.

    Twins are crops of the same place in each class's version of one photo. Beside each other in a
    batch, the scene cancels out of their gradient, and the manipulation remains. Each run of
    `bag` twins comes from one photo.
    """
    twins = count // len(pool.stacks_by_class)
    image, tile, down, across = rng.random((4, twins))
    image = image[::bag].repeat(bag)[:twins]
    flip_rows, flip_columns, transpose = rng.integers(1 + augment, size=(3, twins))
    if pool.are_images:
        flip_rows = transpose = np.zeros_like(transpose)
    last = pool.patch_size - 1
    crops = []
    for stacks in pool.stacks_by_class:
        target, scene, start, tiles, height, width = stacks[
            (image * len(stacks)).astype(np.int64)
        ].T
        top = (down * (height - last)).astype(np.int64) + last * flip_rows
        left = (across * (width - last)).astype(np.int64) + last * flip_columns
        pixel = ((tile * tiles).astype(np.int64) * height + top) * width + left
        origin = start + pool.channels * pixel
        strides = pool.channels * np.stack([width * (1 - 2 * flip_rows), 1 - 2 * flip_columns])
        strides = np.where(transpose, strides[::-1], strides)
        crops.append(np.stack([origin, *strides, target, scene], axis=1))
    return torch.from_numpy(np.stack(crops, axis=1))
