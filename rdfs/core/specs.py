"""What a detector takes, and what it gives. A data set describes itself in the same terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from rdfs.core.compute.logits import require_two_classes, scores_of
from rdfs.core.errors import UsageError, require
from rdfs.core.settings import Settings

Array = TypeVar("Array", Tensor, np.ndarray)

PRISTINE, MANIPULATED = 0, 1
CLASS_NAMES = ("pristine", "manipulated")
# The class that is attacked: hide a manipulation, or frame a pristine image.
DIRECTIONS = {"hide": MANIPULATED, "frame": PRISTINE}
# The least that a detector of any size is shown: the smallest image, and a heat map's window.
_MIN_SIDE = 64


def parse_size(size: int | str | None) -> int | None:
    """A patch size as users give it: 64, 128, or `"whole"`, which becomes `None`."""
    sizes = {"64": 64, "128": 128, "whole": None, "0": None, "None": None}
    require(str(size) in sizes, f'the patch size is 64, 128 or "whole", not {size}')
    return sizes[str(size)]


@dataclass(frozen=True, kw_only=True)
class InputSpec(Settings):
    """The images that a detector takes, as floats in [0, 1].

    Attributes:
        patch_size: the side of the squares that a photo is cut into; `None` if it is not cut.
        fixed_size: whether the detector refuses images of any other size.
        content: what the images show. Only `pixels` are those of the photo itself.
    """

    channels: Literal[1, 3] = 1
    patch_size: Annotated[int, Field(ge=1, le=1024)] | None = 64
    fixed_size: bool = False
    content: Literal["pixels", "face pairs"] = "pixels"

    @property
    def min_side(self) -> int:
        """The side of the smallest photo that can be judged."""
        return self.patch_size or _MIN_SIDE

    def probe(self, count: int = 1) -> Tensor:
        """Images of seeded noise that the detector accepts."""
        shape = (count, self.channels, self.min_side, self.min_side)
        return torch.rand(shape, generator=torch.Generator().manual_seed(0))

    def check(self, images: Tensor) -> None:
        """Refuse a batch that is not float, or has the wrong channels or size."""
        fits = images.ndim == 4 and images.shape[1] == self.channels
        if self.fixed_size:
            fits = fits and images.shape[2:] == (self.patch_size, self.patch_size)
        if not (fits and images.is_floating_point()):
            size = f"{self.patch_size}×{self.patch_size}" if self.fixed_size else "H×W"
            raise UsageError(
                f"this detector takes float N×{self.channels}×{size} images in [0, 1], "
                f"not {images.dtype} of shape {tuple(images.shape)}"
            )

    def accepts(self, data: "InputSpec") -> bool:
        """Whether a data set of such images will do. Patches count as small whole images."""
        return self.content == data.content and self.patch_size in (None, data.patch_size)

    def require_accepts(self, data: "InputSpec", who: str = "the detector") -> None:
        if not self.accepts(data):
            mend = f"; set patch_size = {self.patch_size}" if self.patch_size else ""
            raise UsageError(f"{who} takes {self}, but the data has {data}{mend}")

    def __str__(self) -> str:
        if self.content != "pixels":
            return self.content
        return f"patches of {self.patch_size} pixels" if self.patch_size else "whole images"

    def require_pixels(self, job: str) -> None:
        """Refuse a job that changes a photo's pixels, if the detector does not see those."""
        require(
            self.content == "pixels",
            f"this detector judges {self.content} and not the photo's pixels, so it takes no {job}",
        )

    @classmethod
    def common(cls, specs: Iterable["InputSpec"]) -> "InputSpec":
        """The images that all of these accept."""
        specs = list(specs)
        sizes = {spec.patch_size for spec in specs} - {None}
        require(len(sizes) <= 1, "the detectors take patches of different sizes")
        contents = sorted({spec.content for spec in specs})
        require(len(contents) == 1, f"detectors of {' and of '.join(contents)} cannot be mixed")
        return cls(patch_size=next(iter(sizes), None), content=contents[0])


@dataclass(frozen=True, kw_only=True)
class OutputSpec(Settings):
    """The logits that a detector gives.

    Attributes:
        classes: their names, in the order of the logits.
        pristine: the index of the class of untouched images.
    """

    classes: tuple[str, str] = CLASS_NAMES
    pristine: Literal[0] = 0

    def check(self, logits: Tensor) -> None:
        """Refuse logits that are not one for each class."""
        require_two_classes(logits)

    def suspicion(self, logits: Tensor) -> Tensor:
        """N scores from N×classes logits: the log-odds that each image is not pristine."""
        return scores_of(logits)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each image's cross-entropy."""
        return functional.cross_entropy(logits, targets, reduction="none")


def is_flagged(scores: Array) -> Array:
    """Which suspicion scores say "manipulated". Every threshold is folded in, so zero decides."""
    return scores > 0
