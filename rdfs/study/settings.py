"""The keys of a study file, and its reader."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from rdfs.core.disk.files import PathLike, read_toml
from rdfs.core.errors import require
from rdfs.core.goals import check_direction
from rdfs.core.settings import (
    LISTED,
    FalseAlarmRate,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Settings,
    build,
)
from rdfs.core.specs import InputSpec, Side, parse_size
from rdfs.data.patch_dataset import DEFAULT_POOL_MEGABYTES
from rdfs.data.split import DEFAULT_SPLIT
from rdfs.imaging.tasks import GIVEN, Task


@dataclass(frozen=True)
class ImageSet(Settings):
    """One entry of `[images]`: a folder of photos, or two folders of ready-made classes."""

    path: Path | None = None
    pristine: Path | None = None
    manipulated: Path | None = None
    faces: Path | None = None
    split: tuple[float, float, float] | dict[str, str | list[str]] = DEFAULT_SPLIT
    allow_format_cue: bool = False


@dataclass(frozen=True)
class Study(Settings):
    """A study file as it is written. docs/studies.md explains each key."""

    title: str = "Transferability study"
    images: Any = field(default_factory=dict)
    tasks: Annotated[list[Any], LISTED] = field(default_factory=list)
    first: Any = None
    then: Any = None
    patch_size: Annotated[int | None, BeforeValidator(parse_size)] = 64
    size: Side | None = None
    colour: bool | None = None
    pool_megabytes: PositiveInt = DEFAULT_POOL_MEGABYTES
    models: Annotated[list[Any], LISTED] = field(default_factory=list)
    detectors: Annotated[list[Any], LISTED] = field(default_factory=list)
    preset: Literal["compact", "paper"] = "compact"
    training: dict[str, Any] = field(default_factory=dict)
    attacks: Annotated[list[Any], LISTED] = field(default_factory=list)
    ensembles: list[list[str]] = field(default_factory=list)
    margins: Annotated[list[NonNegativeFloat], LISTED] = field(default_factory=lambda: [0.0])
    probabilities: Annotated[list[Annotated[float, Field(gt=0, le=0.5)]], LISTED] = field(
        default_factory=list
    )
    direction: Annotated[str, AfterValidator(check_direction)] | None = None
    attacked_patches: PositiveInt = 500
    k: Annotated[list[PositiveInt | Literal["N"]], LISTED] = field(default_factory=list)
    keys: Annotated[PositiveInt, Field(le=10_000)] = 50
    heads: dict[str, Any] = field(default_factory=dict)
    false_alarms: FalseAlarmRate = 0.05
    seed: NonNegativeInt = 0

    @property
    def input(self) -> InputSpec:
        patch_size = None if self.size else self.patch_size
        return InputSpec(channels=3 if self.colour else 1, patch_size=patch_size, size=self.size)

    def as_recorded(self) -> dict[str, Any]:
        """For results that are shared: code by its name, files without folders, and no images."""
        return {name: _plain(value) for name, value in vars(self).items() if name != "images"}

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.models or self.detectors, 'name something to study, such as models = ["bsnet"]'
        )
        require(self.margins, "margins may not be empty")
        require(not self.probabilities or self.margins == [0], "give margins or probabilities")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, Settings):
        return {"name": type(value).__name__} | _plain(vars(value))
    if isinstance(value, Path) or (isinstance(value, str) and Path(value).is_absolute()):
        return Path(value).name
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__name__", type(value).__name__)


def read_study(
    source: PathLike | Mapping[str, Any], changes: Mapping[str, Any]
) -> tuple[Study, Path]:
    """The study, and the folder that its relative paths start from."""
    if isinstance(source, Mapping):
        return build(Study, {**source, **changes}, "study"), Path()
    return build(Study, {**read_toml(source), **changes}, str(source)), Path(source).parent


def image_sets(
    study: Study, base: Path, given: PathLike | Mapping[str, PathLike] | None
) -> dict[str, ImageSet]:
    """The study's image sets, with the folders that the caller gave in place of the file's."""
    entries = study.images if isinstance(study.images, Mapping) else {"images": study.images}
    tables = {
        name: dict(entry) if isinstance(entry, Mapping) else {"path": entry}
        for name, entry in entries.items()
    }
    for table in tables.values():
        for key in {"path", "pristine", "manipulated", "faces"} & {*table}:
            if isinstance(table[key], str):
                table[key] = base / Path(table[key]).expanduser()
    if given is not None and not isinstance(given, Mapping):
        require(len(tables) <= 1, f"say which set: --images NAME=DIR, for {', '.join(tables)}")
        given = {next(iter(tables), Path(given).resolve().name): given}
    for name, folder in (given or {}).items():
        require(name in tables or not entries, f"the study has no image set {name!r}")
        tables[name] = tables.get(name, {}) | {
            "path": folder,
            "pristine": None,
            "manipulated": None,
        }
    require(tables, "the study names no images; pass --images DIR")
    sets = {name: build(ImageSet, table, f"images.{name}") for name, table in tables.items()}
    for name, image_set in sets.items():
        require(
            image_set.path or (image_set.pristine and image_set.manipulated),
            f"the image set {name!r} has no folder; pass --images {name}=DIR",
        )
    return sets


def task_name(task: Any) -> str:
    return GIVEN if task == GIVEN else Task.parse(task).name


def entry_table(entry: Any, kind: str) -> tuple[Any, str | None, dict[str, Any]]:
    """The name, label and other settings of `"name"` or `{name = "...", ...}`."""
    table = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    require("name" in table, f"each table in {kind} needs a name")
    name, label = table.pop("name"), table.pop("label", None)
    require(isinstance(name, str | Path) or callable(name), f"{name!r} in {kind} is not a name")
    return name, label and str(label), table
