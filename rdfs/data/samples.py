"""The training images that a head is fitted on."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rdfs.core.classes import MANIPULATED, PRISTINE
from rdfs.data.base import Dataset
from rdfs.data.patches import Batch
from rdfs.data.pool import each_image, sample_twins

_VALUES_AT_ONCE = 2048 * 64 * 64
_ENOUGH_OF_FEW_PHOTOS = 6000
_CROP_SIDES = (64, 64, 128, 256)


def training_batches(
    data: Dataset, count: int, seed: int, *, augment: bool, crops: int = 0
) -> tuple[Iterator[Batch], int]:
    """Batches of up to `count` training images in all, and how many there are.

    They are random patches; or whole images, each followed by `crops` random squares of it.
    """
    rng = np.random.default_rng(seed)
    if data.input.side:
        pool = data.train
        if pool.are_images and (1 + augment) * len(pool) <= count:
            drawn = each_image(pool, augment=augment)
        else:
            # More crops of the same few photos would only take time.
            useful = min(16 * len(pool), max(_ENOUGH_OF_FEW_PHOTOS, 2 * len(pool)))
            count = max(min(count, useful), len(data.classes))
            drawn = sample_twins(pool, count, rng, augment=augment).flatten(0, 1)
        return map(pool.cut, drawn.split(max(1, _VALUES_AT_ONCE // data.input.values))), len(drawn)
    images, per_class = data.train_images, max(2, count // (1 + crops) // 2)
    chosen = [images.of_class(label, per_class) for label in (PRISTINE, MANIPULATED)]
    numbers = {scene: number for number, scene in enumerate(dict.fromkeys(images.scenes))}
    batches = (
        Batch(view, label[None], torch.tensor([numbers[scene]]))
        for part in chosen
        for image, label, scene in zip(part.images, part.labels, part.scenes, strict=True)
        for view in _with_crops(image, crops, rng)
    )
    return batches, sum(map(len, chosen)) * (1 + crops)


def _with_crops(image: Tensor, crops: int, rng: np.random.Generator) -> Iterator[Tensor]:
    yield image
    for side in rng.choice(_CROP_SIDES, crops):
        top, left = rng.integers(np.maximum(np.array(image.shape[2:]) - side, 0) + 1)
        yield image[..., top : top + side, left : left + side]
