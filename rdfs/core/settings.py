"""Typed settings. A field's annotation is its rule, whether it comes from a file or a call."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, get_type_hints

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from rdfs.core.errors import UsageError, unknown_name

PositiveInt = Annotated[int, Field(ge=1)]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**63)]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
FalseAlarmRate = Annotated[float, Field(gt=0, lt=1)]
# One changed value in an image at the size limit still leaves less than this PSNR.
Decibels = Annotated[float, Field(gt=0, le=150)]
Width = Annotated[int, Field(ge=1, le=8192)]
HiddenWidths = Annotated[tuple[Width, ...], Field(max_length=8)]
# Wherever a list is expected, one value will do.
LISTED = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of every dataclass of settings. Pydantic checks and converts each field.

    A rule that joins several fields goes into `__post_init__`, after the call of this one.
    """

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                rule = _rule_of(type(self), field.name)  # type: ignore[arg-type]
                object.__setattr__(self, field.name, _validated(field.name, value, rule))


def checked[T](name: str, value: T, annotation: Any) -> T:
    """One argument of a function, checked as a field with that annotation would be."""
    return _validated(name, value, _adapter(annotation))


def build[T](kind: type[T], values: Mapping[str, Any], where: str) -> T:
    """Make the `Settings` subclass `kind`. `where` opens the message if the values are wrong."""
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    try:
        for name in values:
            if name not in fields:
                raise UsageError(unknown_name("key", name, fields))
        for name, field in fields.items():
            if name not in values and field.default is field.default_factory:
                raise UsageError(f"{name} is missing")
        return kind(**values)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def _validated(name: str, value: Any, adapter: TypeAdapter) -> Any:
    try:
        return adapter.validate_python((value,))[0]
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "value_error":
            raise UsageError(str(problem["ctx"]["error"])) from None
        if isinstance(value, Mapping):  # Settings inside settings.
            name = ".".join([name, *map(str, problem["loc"][1:2])])
        raise UsageError(f"{name}: {problem['msg']}, not {problem['input']!r:.60}") from None


@cache
def _rule_of(kind: type, name: str) -> TypeAdapter:
    return _adapter(_annotations_of(kind)[name])


@cache
def _annotations_of(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


@cache
def _adapter(annotation: Any) -> TypeAdapter:
    # In a tuple, because pydantic takes no configuration for a bare dataclass.
    return TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True))
