"""The options that say what the images are, for every command that makes a data set."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypedDict, get_type_hints

from typer import Argument, Option

from rdfs.cli.options import Faces


class DataOptions(TypedDict):
    images: Annotated[
        Path | None,
        Argument(
            metavar="[IMAGES]",
            help="A folder of pristine photos; or of class folders; or a CSV file.",
        ),
    ]
    task: Annotated[
        str | None, Option(help="The manipulation, as name[:setting] or package.module:function.")
    ]
    pristine: Annotated[Path | None, Option(help="In place of IMAGES: the pristine class.")]
    manipulated: Annotated[Path | None, Option(help="In place of IMAGES: the manipulated class.")]
    first: Annotated[list[str] | None, Option(help="Process both classes before the task.")]
    then: Annotated[list[str] | None, Option(help="Process both classes after the task.")]
    faces: Faces
    allow_format_cue: Annotated[
        bool, Option("--allow-format-cue", help="Accept classes that differ in format or size.")
    ]


def with_data_options(command: Callable[..., int]) -> Callable[..., int]:
    """Shows the parameter `given` to the parser as the options that it holds."""
    hints, keyword = (
        get_type_hints(DataOptions, include_extras=True),
        inspect.Parameter.KEYWORD_ONLY,
    )
    defaults = dict.fromkeys(hints) | {"allow_format_cue": False}
    shared = [
        inspect.Parameter(n, keyword, default=defaults[n], annotation=hints[n]) for n in hints
    ]
    parameters = [
        parameter.replace(kind=keyword)
        for own in inspect.signature(command).parameters.values()
        for parameter in (shared if own.name == "given" else [own])
    ]

    @wraps(command)
    def expanded(**values: Any) -> int:
        given = {name: values.pop(name) for name in hints}
        return command(given=given, **values)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
