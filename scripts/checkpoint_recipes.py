"""How each pretrained detector is made."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import rdfs

SOURCES = {
    "ucid": "UCID (for research)",
    "camera": "metadata-extractor-images (free to use)",
    "casia": "CASIA v1 authentic (for research)",
}
TASKS = ("median", "resize", "clahe", "awgn")


@dataclass(frozen=True)
class CheckpointRecipe:
    """`draws` names the image sources, each with the versions that are made of every photo."""

    model: str
    task: str
    draws: Mapping[str, int]
    cpu_patches: int
    first: str | None = None
    then: str | None = None
    start: str | None = None  # Another checkpoint, whose weights training starts from.

    def without(self, source: str) -> "CheckpointRecipe":
        draws = {name: count for name, count in self.draws.items() if name != source}
        start = None if self.start and source in RECIPES[self.start].draws else self.start
        return replace(self, draws=draws, start=start, cpu_patches=min(self.cpu_patches, 160_000))

    def dataset(self, folders: Mapping[str, Path], **changes: Any) -> rdfs.PatchDataset:
        settings: dict[str, Any] = {"task": self.task, "first": self.first, "then": self.then}
        split = (44, 4, 12) if list(self.draws) == ["camera"] else (75, 10, 15)
        paths = [folders[source] for source in self.draws]
        settings |= {"draws": list(self.draws.values()), "split": split}
        return rdfs.PatchDataset(paths, **settings | changes)

    def train(self, data: rdfs.PatchDataset, device: str | None, path: Path) -> rdfs.Detector:
        """A GPU gets the trainer's own, longer recipe."""
        short = {"patches": self.cpu_patches, "epoch": self.cpu_patches // 2}
        settings: dict = {} if rdfs.pick_device(device).type == "cuda" else short
        model = rdfs.load(path.with_stem(self.start)) if self.start else self.model
        resume = path.with_suffix(".resume")
        return rdfs.train(model, data, device=device, resume=resume, **settings)


# The camera set has few photos but large ones, and is the most like what users bring.
_MIXED = {"ucid": 3, "camera": 16, "casia": 3}
_JPEG = "none|none|none|jpeg:70..90|jpeg:85..100"
# Other scales, softer optics and earlier compression, none of which is the manipulation.
_HISTORY = (
    "none|none|none|resize-area:0.4..0.9|resize-lanczos:0.5..1.5|blur:0.4..1.2,"
    "none|none|jpeg:80..98"
)
_RESIZES = (
    "resize:0.8|resize:0.75|resize:0.9|resize:0.7..0.95|resize-linear:0.7..0.95|"
    "resize-lanczos:0.7..0.95|resize:1.1..2|resize-linear:1.1..2|resize-lanczos:1.1..2"
)
# Task, earlier processing, and a start. The two faint traces are first learnt at one strength.
_GENERAL = {
    "median": ("median:3..7", _HISTORY, None),
    "resize": (_RESIZES, "none|none|resize-area:0.5,none|none|jpeg:80..98", "tracenet-resize"),
    "clahe": ("clahe:1.5..8", _HISTORY, None),
    "awgn": ("awgn:1|awgn:1..2|awgn:1..5", _HISTORY, "tracenet-awgn"),
}
_CPU_PATCHES = {"bsnet": 320_000, "bcnet": 140_000, "vgg": 140_000, "tracenet": 320_000}

RECIPES = {
    **{
        name: CheckpointRecipe("tracenet", task, _MIXED, 320_000, first, _JPEG, start)
        for name, (task, first, start) in _GENERAL.items()
    },
    **{
        # Fresh noise on each draw keeps a network from learning one noise field by heart.
        f"{model}-{task}": CheckpointRecipe(
            model, task, {"ucid": 4 if task == "awgn" else 1}, patches
        )
        for model, patches in _CPU_PATCHES.items()
        for task in TASKS
    },
    "bsnet-median-camera": CheckpointRecipe("bsnet", "median", {"camera": 1}, 100_000),
    "bsnet-resize-camera": CheckpointRecipe("bsnet", "resize", {"camera": 1}, 160_000),
}
