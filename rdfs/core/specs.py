"""What a detector takes, and what it gives. A data set describes itself in the same terms."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rdfs.core.errors import ModelError, UsageError, require, unknown_name
from rdfs.core.settings import NonNegativeInt, Settings

Array = TypeVar("Array", Tensor, np.ndarray)

PRISTINE, MANIPULATED = 0, 1
CLASS_NAMES = ("pristine", "manipulated")
# The class that is attacked: hide a manipulation, or frame a pristine image.
DIRECTIONS = {"hide": MANIPULATED, "frame": PRISTINE}
# The least that a detector of any size is shown: the smallest image, and a heat map's window.
_MIN_SIDE = 64
_MIN_PATCH, _MAX_SIDE = 8, 1024
Side = Annotated[int, Field(ge=1, le=_MAX_SIDE)]
MAX_CLASSES = 1000
_PRISTINE_NAMES = ("real", "pristine", "authentic", "original")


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


@dataclass(frozen=True, kw_only=True)
class OutputSpec(Settings):
    """The logits that a detector gives. In a data set, the pristine class is always the first.

    Attributes:
        classes: their names, in the order of the logits.
        pristine: the index of the class of untouched images; `None` if there is none.
        per_pixel: whether the logits are pooled from a mask.
    """

    classes: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_CLASSES)] = CLASS_NAMES
    pristine: NonNegativeInt | None = PRISTINE
    per_pixel: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require((self.pristine or 0) < len(self.classes), "pristine is not one of the classes")
        require(
            len({*map(_plain, self.classes)}) == len(self.classes),
            f"the classes must have different names, but they are {self}",
        )

    def __str__(self) -> str:
        return ", ".join(self.classes)

    @classmethod
    def named(cls, classes: Iterable[str], pristine: str | int | None = None) -> "OutputSpec":
        """These classes in this order. The pristine one is given, or found by its name."""
        spec = cls(classes=tuple(classes), pristine=None)
        if pristine is not None:
            index = spec.index_of(pristine) if isinstance(pristine, str) else pristine
            return replace(spec, pristine=index)
        found = [index for index, name in enumerate(spec.classes) if is_pristine_name(name)]
        require(len(found) <= 1, f"several of {spec} could be pristine; say which with pristine=")
        return replace(spec, pristine=found[0] if found else None)

    @property
    def is_unnamed(self) -> bool:
        """It has only the two classes that stand for any others."""
        return {*self.classes} == {*CLASS_NAMES}

    def index_of(self, name: str) -> int:
        names = [*map(_plain, self.classes)]
        require(_plain(name) in names, unknown_name("class", name, self.classes))
        return names.index(_plain(name))

    def require_pristine(self, job: str) -> int:
        if self.pristine is None:
            raise UsageError(
                f"{job} needs a pristine class, and none of {self} is one; name it with pristine="
            )
        return self.pristine

    def require_two_classes(self, job: str) -> None:
        self.require_pristine(job)
        require(len(self.classes) == 2, f"{job} takes two classes, but there are {self}")

    def columns_for(self, data: "OutputSpec") -> list[list[int]]:
        """For each of the data's classes, the logits that stand for it. Names decide."""
        own = {_plain(name): [index] for index, name in enumerate(self.classes)}
        wanted = [*map(_plain, data.classes)]
        if self.pristine is not None and data.pristine is not None:
            own[wanted[data.pristine]] = own.pop(_plain(self.classes[self.pristine]))
            if len(wanted) == 2 and (self.is_unnamed or data.is_unnamed):
                others = [index for index in range(len(self.classes)) if index != self.pristine]
                return [[self.pristine], others]
        require(
            {*own} == {*wanted},
            f"the detector's classes are {self}, but the data's are {data}; they are matched by "
            "name, so rename the folders, or wrap the network with classes=",
        )
        return [own[name] for name in wanted]

    def order_in(self, data: "OutputSpec") -> tuple[int, ...]:
        """The data's index of each class, for a job that needs all of them in the data."""
        columns = self.columns_for(data)
        require(
            len(columns) == len(self.classes),
            f"the detector's classes are {self}, but the data has only {data}",
        )
        return tuple(columns.index([index]) for index in range(len(columns)))

    def aligned(self, logits: Tensor, data: "OutputSpec") -> Tensor:
        """N×classes logits, in the order of the data's classes."""
        columns = self.columns_for(data)
        if columns == [[index] for index in range(len(self.classes))]:
            return logits
        by_class = logits.unbind(1)
        return torch.stack([reduce(torch.maximum, (by_class[i] for i in c)) for c in columns], 1)

    def check(self, logits: Tensor) -> None:
        """Refuse logits that are not one for each class."""
        if logits.shape[1] != len(self.classes):
            raise ModelError(
                f"the detector has the classes {self}, but its output has shape "
                f"{tuple(logits.shape)}; name one class for each logit, with wrap's classes="
            )

    def suspicion(self, logits: Tensor) -> Tensor:
        """N scores from N×classes logits: by how much the likeliest other class beats pristine."""
        self.check(logits)
        return lead_over(logits, self.require_pristine("a suspicion score"))


def is_flagged(scores: Array) -> Array:
    """Which suspicion scores say "manipulated". Every threshold is folded in, so zero decides."""
    return scores > 0


def lead_over(logits: Tensor, reference: int = PRISTINE) -> Tensor:
    """By how much the best other class beats the reference, in …×classes logits."""
    if logits.shape[-1] == 2:
        return logits[..., 1 - reference] - logits[..., reference]
    others = torch.cat([logits[..., :reference], logits[..., reference + 1 :]], dim=-1)
    return others.amax(dim=-1) - logits[..., reference]


def with_threshold(logits: Tensor, threshold: Tensor | float, pristine: int = PRISTINE) -> Tensor:
    """…×classes logits whose suspicion is lower by `threshold`."""
    columns = enumerate(logits.unbind(-1))
    return torch.stack([c if index == pristine else c - threshold for index, c in columns], dim=-1)


def is_pristine_name(name: str) -> bool:
    return _plain(name) in _PRISTINE_NAMES


def _plain(name: str) -> str:
    """A class's name without its case, or a leading number as in `0_real`."""
    name = unicodedata.normalize("NFC", name).strip().casefold()
    return re.sub(
        r"^\d+(?:[-_. ]+(?=[^\W\d])|(?=(real|fake|pristine|authentic|original)$))", "", name
    )
