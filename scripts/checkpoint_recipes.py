"""How each pretrained detector is made."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import rdfs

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

    def without(self, source: str) -> "CheckpointRecipe":
        draws = {name: count for name, count in self.draws.items() if name != source}
        return replace(self, draws=draws, cpu_patches=min(self.cpu_patches, 160_000))

    def dataset(self, folders: Mapping[str, Path]) -> rdfs.PatchDataset:
        return rdfs.PatchDataset(
            [folders[source] for source in self.draws],
            self.task,
            first=self.first,
            then=self.then,
            draws=list(self.draws.values()),
            split=(44, 4, 12) if list(self.draws) == ["camera"] else (75, 10, 15),
        )

    def train(self, data: rdfs.PatchDataset, device: str | None, resume: Path) -> rdfs.Detector:
        """A GPU gets the trainer's own, longer recipe."""
        short = {"patches": self.cpu_patches, "epoch": self.cpu_patches // 2}
        settings: dict = {} if rdfs.pick_device(device).type == "cuda" else short
        return rdfs.train(self.model, data, device=device, resume=resume, **settings)


# The camera set has few photos but large ones, and is the most like what users bring.
_MIXED = {"ucid": 3, "camera": 16, "casia": 3}
_JPEG = "none|none|none|jpeg:70..90|jpeg:85..100"
# Other scales, softer optics and earlier compression, none of which is the manipulation.
_HISTORY = (
    "none|none|none|resize-area:0.4..0.9|resize-lanczos:0.5..1.5|blur:0.4..1.2,"
    "none|none|jpeg:80..98"
)
_RESIZES = "|".join(
    [
        f"resize{way}:{factors}"
        for way in ("", "-linear", "-lanczos")
        for factors in ("0.6..0.95", "1.1..2")
    ]
    + ["resize:0.7..0.9", "resize-area:0.6..0.95"]
)
_GENERAL = {
    "median": ("median:3..7", _HISTORY),
    "resize": (_RESIZES, "none|none|none|resize-area:0.5|blur:0.4..1,none|none|jpeg:80..98"),
    "clahe": ("clahe:1.5..8", _HISTORY),
    "awgn": ("awgn:1..2|awgn:1..6", _HISTORY),
}
_CPU_PATCHES = {"bsnet": 320_000, "bcnet": 140_000, "vgg": 140_000, "tracenet": 320_000}

RECIPES = {
    **{
        name: CheckpointRecipe("tracenet", task, _MIXED, 400_000, first, _JPEG)
        for name, (task, first) in _GENERAL.items()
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
