"""The pretrained detectors that ship with rdfs. README.md, beside them, is their model card."""

import json
from functools import cache
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent


def files() -> dict[str, Path]:
    """Each pretrained name, with its file."""
    return {path.stem: path for path in sorted(FOLDER.glob("*.safetensors"))}


def cards() -> dict[str, dict[str, Any]]:
    """Each one's data, recipe, measured accuracy and limits."""
    return json.loads((FOLDER / "cards.json").read_bytes())


@cache
def signatures() -> dict[str, str]:
    """The signature of each photo that they were fitted on, by its hash."""
    return json.loads((FOLDER / "signatures.json").read_bytes())
