"""Typed settings from untyped input: study files, command lines and checkpoint metadata."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from rdfs.errors import UsageError, unknown_name

T = TypeVar("T")

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# One changed value in an image at the size limit still leaves less than this PSNR.
Decibels = Annotated[float, Field(gt=0, le=150)]
Share = Annotated[float, Field(gt=0, le=1)]
# Wherever a list is expected, one value will do.
LISTED = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def build(kind: type[T], values: Mapping[str, Any], where: str) -> T:
    """Make the dataclass `kind` from `values`. `where` opens the message if they are wrong."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name in values:
        if name not in names:
            raise UsageError(f"{where}: {unknown_name('key', name, names)}")
    try:
        return TypeAdapter(kind).validate_python(dict(values))
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["type"] == "value_error":
            raise UsageError(f"{where}: {problem['ctx']['error']}") from None
        got = "" if problem["type"] == "missing" else f", not {problem['input']!r:.60}"
        raise UsageError(f"{where}: {problem['loc'][0]}: {problem['msg']}{got}") from None
