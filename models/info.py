"""What a detector knows about itself. This is the JSON metadata of its file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from pydantic import Field

from rdfs.imaging.tiling import WHOLE

FORMAT_VERSION = 1
MOST_FILE_GIGABYTES = 4
# With the hashes of a million photos, this many still fit into the metadata.
MAX_SIGNATURES = 150_000
CUSTOM, COMPOSITE = "custom", "composite"

Signature = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Width = Annotated[int, Field(ge=1, le=8192)]


@dataclass(frozen=True)
class Protection:
    """The shape of a keyed head. Which features it reads is in the weights, never here."""

    k: Annotated[int, Field(ge=1, le=2**20)]
    hidden: Annotated[tuple[Width, ...], Field(max_length=8)]
    votes: Annotated[int, Field(ge=1, le=64)] = 1


@dataclass(frozen=True)
class WholeImage:
    """Thresholds on a photo's score. Between them, or below that quality, it is undecided."""

    pristine_up_to: float = 0.0
    manipulated_above: float = 0.0
    lowest_jpeg_quality: int = 50

    def label_of(self, score: float) -> int | None:
        return 0 if score <= self.pristine_up_to else 1 if score > self.manipulated_above else None

    def threshold_for(self, label: int) -> float:
        return self.manipulated_above if label else self.pristine_up_to


@dataclass(frozen=True)
class DetectorInfo:
    """Everything about a detector but its weights."""

    architecture: str = CUSTOM
    settings: dict[str, Any] = field(default_factory=dict)
    preset: str = "compact"
    patch_size: Annotated[int, Field(ge=WHOLE, le=1024)] = 64
    input_scale: Annotated[float, Field(ge=0.25, le=1)] = 1.0
    protection: Protection | None = None
    whole_image: WholeImage = WholeImage()
    task: str | None = None
    first: str = "none"
    then: str = "none"
    seed: int | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    accuracy: dict[str, Any] = field(default_factory=dict)
    # Hashes of the photos that shaped the weights or the threshold.
    seen_images: tuple[str, ...] = field(default=(), repr=False)
    # Their signatures, by which copies of them are known.
    seen_signatures: tuple[Signature, ...] = field(default=(), repr=False)

    def having_seen(self, hashes: Iterable[str], signatures: Iterable[str]) -> Self:
        """A copy that also lists these photos."""
        return replace(
            self,
            seen_images=tuple(sorted({*self.seen_images, *hashes})),
            seen_signatures=tuple(sorted({*self.seen_signatures, *signatures} - {""})),
        )

    @property
    def has_secret(self) -> bool:
        """Its weights give away something of a key."""
        return self.protection is not None or bool(self.settings.get("secret"))
