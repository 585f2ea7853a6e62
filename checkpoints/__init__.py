"""The pretrained detectors that ship with rdfs. README.md, beside them, is their model card."""

from pathlib import Path

FOLDER = Path(__file__).parent


def files() -> dict[str, Path]:
    """Each pretrained name, with its file."""
    return {path.stem: path for path in sorted(FOLDER.glob("*.safetensors"))}
