"""Images of different sizes, which stand where a tensor of patches otherwise would."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rdfs.core.compute.parallel import parallel_map
from rdfs.imaging.images import Pixels, image_hash
from rdfs.imaging.manipulations import compress_jpeg


@dataclass(frozen=True)
class ImageList:
    """Each is made when it is needed, so a large set takes no memory.

    Iterating gives uint8 1×C×H×W tensors. A mask or positions give a subset.
    """

    hashes: tuple[str, ...]
    makers: tuple[Callable[[], Pixels], ...] = field(repr=False)

    @classmethod
    def of(cls, images: Iterable[Tensor]) -> "ImageList":
        """Holds these H×W or 1×C×H×W images in memory."""
        arrays = [as_stack(image.reshape(1, -1, *image.shape[-2:]))[0] for image in images]
        return cls(tuple(map(image_hash, arrays)), tuple(partial(np.array, a) for a in arrays))

    def __len__(self) -> int:
        return len(self.makers)

    def __getitem__(self, rows: ArrayLike) -> "ImageList":
        chosen = np.atleast_1d(np.arange(len(self))[np.asarray(rows)])
        return ImageList(
            tuple(self.hashes[i] for i in chosen), tuple(self.makers[i] for i in chosen)
        )

    def __iter__(self) -> Iterator[Tensor]:
        return parallel_map(lambda make: as_batch(make()[None]), self.makers)


Images = Tensor | ImageList


def as_batch(stack: Pixels) -> Tensor:
    """N×H×W or N×H×W×3 pixels as N×C×H×W."""
    tensor = torch.from_numpy(np.require(stack, requirements=["C", "W"]))
    return tensor[:, None] if stack.ndim == 3 else tensor.permute(0, 3, 1, 2)


def as_stack(images: Tensor) -> Pixels:
    """uint8 N×C×H×W as N×H×W, or in colour as N×H×W×3."""
    return images.permute(0, 2, 3, 1).squeeze(3).contiguous().cpu().numpy()


def image_at(images: Images, row: int) -> Pixels:
    """One image, as H×W or H×W×3."""
    return images.makers[row]() if isinstance(images, ImageList) else as_stack(images[row, None])[0]


def compressed(images: Any, quality: int) -> Any:
    """Patches or whole images, each as it comes back from a JPEG file."""

    def at(row: int) -> Pixels:
        return compress_jpeg(image_at(images, row), quality)

    if isinstance(images, ImageList):
        return replace(images, makers=tuple(partial(at, row) for row in range(len(images))))
    return as_batch(np.stack([*map(at, range(len(images)))]))
