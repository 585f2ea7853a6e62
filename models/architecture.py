"""What a network file must define."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field
from torch import nn

from rdfs.models.info import Width


@dataclass(frozen=True)
class Architecture(ABC):
    """A network's sizes. The defaults are the compact preset."""

    hidden: Annotated[tuple[Width, ...], Field(max_length=8)] = (256, 256)
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @classmethod
    @abstractmethod
    def published(cls) -> Self:
        """The sizes of `preset="paper"`."""

    @abstractmethod
    def extractor(self) -> nn.Module:
        """Layers from N×1×P×P images in [0, 1] to N×features."""

    @abstractmethod
    def feature_count(self, patch_size: int) -> int: ...
