"""What a detector gives: its classes, and the one suspicion score that comes of them."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rdfs.core.errors import ModelError, UsageError, require, unknown_name
from rdfs.core.settings import NonNegativeInt, Settings

PRISTINE, MANIPULATED = 0, 1
CLASS_NAMES = ("pristine", "manipulated")
# The class that is attacked: hide a manipulation, or frame a pristine image.
DIRECTIONS = {"hide": MANIPULATED, "frame": PRISTINE}
MAX_CLASSES = 1000
_PRISTINE_NAMES = ("real", "pristine", "authentic", "original")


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


def is_flagged[Array: (Tensor, np.ndarray)](scores: Array) -> Array:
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


@lru_cache(maxsize=4 * MAX_CLASSES)
def _plain(name: str) -> str:
    """A class's name without its case, or a leading number as in `0_real`."""
    name = unicodedata.normalize("NFC", name).strip().casefold()
    return re.sub(
        r"^\d+(?:[-_. ]+(?=[^\W\d])|(?=(real|fake|pristine|authentic|original)$))", "", name
    )
