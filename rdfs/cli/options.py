"""Arguments and options that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rdfs.core.disk.files import read_toml
from rdfs.core.errors import UsageError, require

DetectorName = Annotated[
    str, Argument(metavar="DETECTOR", help="A pretrained name (see rdfs list) or a file.")
]
Split = Annotated[
    str,
    Option(help="Shares of train, validation and test in name order, or a TOML file of names."),
]
Faces = Annotated[Path | None, Option(help="A CSV or JSON file of face boxes, for illuminant-knn.")]
OwnModel = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="[FILE=]MODULE:FACTORY",
        help="The code of your own network. Repeat it with FILE= for each of several.",
    ),
]
Preset = Annotated[str | None, Option(help="compact, or paper for the published settings.")]
FalseAlarms = Annotated[
    float | None, Option(help="Set the threshold to this false-alarm rate, such as 0.05.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other setting; see the docs.")
]
Device = Annotated[str | None, Option(help="cuda, mps or cpu. Default: the best present.")]
Seed = Annotated[int, Option(min=0, max=2**63 - 1, metavar="N", help="Makes the run repeatable.")]
Force = Annotated[bool, Option("--force", help="Replace existing output.")]
Json = Annotated[bool, Option("--json", help="Print results as JSON.")]


def parse_settings(pairs: list[str] | None, **named: Any) -> dict[str, Any]:
    """`--set` pairs, with those of the `named` options that were given."""
    settings = {name: value for name, value in named.items() if value is not None}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        require(equals, f"--set takes NAME=VALUE, not {pair!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        settings[name.strip().replace("-", "_")] = value
    return settings


def parse_split(text: str) -> Any:
    if text.lower().endswith(".toml"):
        return read_toml(text)
    try:
        return [float(share) for share in text.split(",")]
    except ValueError:
        raise UsageError(
            f"--split takes shares such as 75,10,15, or a TOML file; got {text}"
        ) from None
