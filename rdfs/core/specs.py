"""What a detector takes. A data set describes itself in the same terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from rdfs.core.errors import UsageError, require
from rdfs.core.settings import Settings

# The least that a detector of any size is shown: the smallest image, and a heat map's window.
_MIN_SIDE = 64
_MIN_PATCH, _MAX_SIDE = 8, 1024
Side = Annotated[int, Field(ge=1, le=_MAX_SIDE)]


def parse_size(size: int | str | None) -> int | None:
    """A patch size as users give it: a number of pixels, or `"whole"`, which becomes `None`."""
    text = str(size)
    if text in ("whole", "0", "None"):
        return None
    require(
        text.isdecimal() and _MIN_PATCH <= int(text) <= _MAX_SIDE,
        f'the patch size is from {_MIN_PATCH} to {_MAX_SIDE} pixels, or "whole"; not {size}',
    )
    return int(text)


@dataclass(frozen=True, kw_only=True)
class InputSpec(Settings):
    """The images that a detector takes, as floats in [0, 1].

    Attributes:
        patch_size: the side of the squares that a photo is cut into; `None` if it is not cut.
        size: the side of the square that each image is resized to, in place of being cut.
        fixed_size: whether the detector refuses images of any other size.
        content: what the images show. Only `pixels` are those of the photo itself.
    """

    channels: Literal[1, 3] = 1
    patch_size: Side | None = 64
    size: Side | None = None
    fixed_size: bool = False
    content: Literal["pixels", "face pairs"] = "pixels"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.size and self.patch_size), "give size or patch_size, and not both")

    @property
    def side(self) -> int | None:
        """The side of what the layers see; `None` if that is an image of any size."""
        return self.patch_size or self.size

    @property
    def values(self) -> int:
        """How many numbers one input has, at least."""
        return self.channels * (self.side or _MIN_SIDE) ** 2

    @property
    def min_side(self) -> int:
        """The side of the smallest photo that can be judged."""
        return 1 if self.size else self.patch_size or _MIN_SIDE

    def probe(self, count: int = 1) -> Tensor:
        """Images of seeded noise that the detector accepts."""
        side = self.side or _MIN_SIDE
        shape = (count, self.channels, side, side)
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
        fits = self.patch_size in (None, data.side)
        if self.size and data.patch_size:
            fits = self.size == data.patch_size
        return fits and (self.content, self.channels) == (data.content, data.channels)

    def require_accepts(self, data: "InputSpec", who: str = "the detector") -> None:
        if self.accepts(data):
            return
        mend = f"; set patch_size = {self.side}" if self.side else ""
        if data.size and self.patch_size:
            mend = f"; if it takes whole images, wrap it with size={data.size}"
        if self.channels != data.channels:
            mend = f"; their channels differ, so set colour = {str(self.channels == 3).lower()}"
        raise UsageError(f"{who} takes {self}, but the data has {data}{mend}")

    def __str__(self) -> str:
        if self.content != "pixels":
            return self.content
        what = f"patches of {self.patch_size} pixels" if self.patch_size else "whole images"
        what += f" at {self.size}×{self.size}" if self.size else ""
        return what + (" in colour" if self.channels == 3 else "")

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
        require(
            len({spec.channels for spec in specs}) == 1, "grey and colour detectors cannot be mixed"
        )
        patch_size = next(iter(sizes), None)
        # Each detector resizes for itself, and shrinking loses less than enlarging.
        size = None if patch_size else max(spec.size or 0 for spec in specs) or None
        return cls(
            channels=specs[0].channels, patch_size=patch_size, size=size, content=contents[0]
        )
