"""The demo: a small study of photos that scikit-image ships."""

import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from rdfs.core.compute.devices import DeviceLike
from rdfs.core.disk.files import PathLike
from rdfs.study.run import run_study

_PHOTOS = ("astronaut", "brick", "camera", "clock_motion", "coffee", "gravel")


def run_demo(out: PathLike, *, device: DeviceLike = None, seed: int = 0) -> dict[str, Any]:
    """Run demo.toml. The photos are read from the installed package; nothing is downloaded."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "scikit-image")
        folder.mkdir()
        for name in _PHOTOS:
            photo = files("skimage") / "data" / f"{name}.png"
            (folder / photo.name).write_bytes(photo.read_bytes())
        study = Path(__file__).with_name("demo.toml")
        return run_study(study, out=out, images=folder, device=device, changes={"seed": seed})
