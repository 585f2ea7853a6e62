"""Batches that fit the device, and that shrink when it runs out of memory all the same."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.core.errors import ModelError, first_line, is_out_of_memory
from rdfs.core.progress import log

_PATCH, _BACKBONE_INPUT, _FEWEST = 64 * 64, 3 * 224 * 224, 8
_PATCHES_A_GIGABYTE, _MAX_ON_CUDA = 64, 512


def batch_size_for(device: torch.device, values_per_image: int) -> int:
    """A batch that keeps a GPU busy, or a CPU inside its cache."""
    patches = 256 if device.type == "mps" else 32
    if device.type == "cuda":
        gigabytes = round(torch.cuda.get_device_properties(device).total_memory / 2**30)
        patches = min(_MAX_ON_CUDA, _PATCHES_A_GIGABYTE * gigabytes)
    # A backbone's last maps are so small that one image alone would leave the cores idle.
    fewest = min(_FEWEST, _FEWEST * _BACKBONE_INPUT // values_per_image)
    return max(1, fewest, patches * _PATCH // values_per_image)


@dataclass
class AdaptiveBatches:
    """A batch size that halves whenever the device runs out of memory, and then stays there."""

    size: int

    def attempt[T](self, work: Callable[[int], T]) -> T:
        """`work(size)`, again and again until it fits."""
        while True:
            try:
                return work(self.size)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                cause = first_line(error)
            # Only here, outside the handler, are the failed attempt's tensors free.
            torch.cuda.empty_cache()
            if self.size == 1:
                raise ModelError(f"the smallest batch does not fit; try --device cpu: {cause}")
            self.size //= 2
            log.info("the device ran out of memory; going on with batches of half the size")

    def over[T](self, count: int, work: Callable[[slice], T], together: int = 1) -> Iterator[T]:
        """`work` on the rows up to `count`, `together` batches at a time. No rows are one batch."""
        done = 0
        while True:
            yield self.attempt(lambda size: work(slice(done, done + size * together)))  # noqa: B023
            done += self.size * together
            if done >= count:
                return


def concat_preallocated(parts: Iterable[Tensor], rows: int) -> Tensor:
    """`torch.cat` of parts that have so many rows together, without keeping them.

    Kept, they would double the memory. Small ones would also each pin the heap where a large image
    lay, so that a process grows by an image for each.
    """
    result, done = None, 0
    for part in parts:
        result = part.new_empty(rows, *part.shape[1:]) if result is None else result
        result[done : done + len(part)] = part
        done += len(part)
    if result is None or done != rows:
        raise ModelError("the model must get one or more images, and return a row for each")
    return result
