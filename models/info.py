"""What a detector knows about itself. This is the JSON metadata of its file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from pydantic import Field

from rdfs.core.classes import MANIPULATED, MAX_CLASSES, PRISTINE, OutputSpec
from rdfs.core.errors import require
from rdfs.core.settings import HiddenWidths, Settings
from rdfs.core.specs import InputSpec

FORMAT_VERSION = 2

MAX_FILE_GIGABYTES = 4
# With the hashes of a million photos, this many still fit into the metadata.
MAX_SIGNATURES = 150_000

Signature = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class Protection(Settings):
    """The shape of a keyed head. Which features it reads is in the weights, never here."""

    k: Annotated[int, Field(ge=1, le=2**20)]
    hidden: HiddenWidths
    votes: Annotated[int, Field(ge=1, le=64)] = 1
    # The head's column for each of the detector's classes.
    order: Annotated[tuple[int, ...], Field(min_length=2, max_length=MAX_CLASSES)] = (0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(sorted(self.order) == [*range(len(self.order))], "order must name each class once")


@dataclass(frozen=True)
class PhotoThresholds(Settings):
    """Thresholds on a photo's score. Between them, or below that quality, it is undecided."""

    pristine_up_to: float = 0.0
    manipulated_above: float = 0.0
    lowest_jpeg_quality: int = 50

    def label_of(self, score: float) -> int | None:
        """The class of a photo with this score, or `None` if it is undecided."""
        if score <= self.pristine_up_to:
            return PRISTINE
        return MANIPULATED if score > self.manipulated_above else None

    def threshold_for(self, label: int) -> float:
        return self.manipulated_above if label else self.pristine_up_to


@dataclass(frozen=True)
class Bounds(Settings):
    """What counts as a trace of one operation, in photos that were stored in one way.

    Attributes:
        lowest_quality: they hold for a JPEG of this quality or more; with `None`, for no JPEG.
        clear_up_to: the operation would have scored more. `None` if it need not show at all.
        found_above: a higher score is a finding.
        region_above: the votes of a region must pass this. `None` if none is trusted.
        changed_above: the same, for a region that has lost the JPEG grid around it.
        least_period: for resizing, whose score counts the period, the weakest that a finding needs.
    """

    lowest_quality: int | None
    clear_up_to: float | None
    found_above: float
    region_above: float | None = None
    changed_above: float | None = None
    least_period: float | None = None


@dataclass(frozen=True)
class DetectorInfo(Settings):
    """Everything about a detector but its weights.

    Attributes:
        architecture, settings: the name of its kind in the registry, and that kind's own settings.
        input, output: what it takes and gives.
        input_scale: under 1, each input is shrunk by this factor and enlarged again.
        texture_power: after hardening on bags, the power of its contrast by which a patch weighs.
        operations: in a detector for any photo, the operation behind each class but the pristine
            one, with its bounds. Those without JPEG come first, and then falling qualities.
        task, first, then: the processing of the images that it was fitted on.
        recipe, data, accuracy: how it was fitted, on what, and how well it validated.
    """

    architecture: str
    settings: dict[str, Any] = field(default_factory=dict)
    preset: str = "compact"
    input: InputSpec = field(default_factory=InputSpec)
    output: OutputSpec = field(default_factory=OutputSpec)
    input_scale: Annotated[float, Field(ge=0.25, le=1)] = 1.0
    protection: Protection | None = None
    photo_thresholds: PhotoThresholds = field(default_factory=PhotoThresholds)
    texture_power: Annotated[float, Field(ge=0, le=4)] | None = None
    operations: dict[str, Annotated[tuple[Bounds, ...], Field(min_length=1)]] = field(
        default_factory=dict
    )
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

    @property
    def patch_size(self) -> int | None:
        """The side of its patches; `None` for a detector of whole images."""
        return self.input.patch_size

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
