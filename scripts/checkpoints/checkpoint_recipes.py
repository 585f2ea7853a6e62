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
    harden: bool = False

    def without(self, source: str) -> "CheckpointRecipe":
        draws = {name: count for name, count in self.draws.items() if name != source}
        start = None if self.start and source in RECIPES[self.start].draws else self.start
        return replace(self, draws=draws, start=start, cpu_patches=min(self.cpu_patches, 128_000))

    def dataset(self, folders: Mapping[str, Path], **changes: Any) -> rdfs.PatchDataset:
        settings: dict[str, Any] = {"task": self.task, "first": self.first, "then": self.then}
        if self.model in rdfs.models.CLASSICAL:
            settings["patch_size"] = "whole"
        split = (44, 4, 12) if list(self.draws) == ["camera"] else (75, 10, 15)
        paths = [folders[source] for source in self.draws]
        settings |= {"draws": list(self.draws.values()), "split": split}
        return rdfs.PatchDataset(paths, **settings | changes)

    def train(self, data: rdfs.PatchDataset, device: str | None, path: Path) -> rdfs.Detector:
        """A GPU gets the trainer's own, longer recipe."""
        if self.model in rdfs.models.CLASSICAL:
            # With crops it judges patches too, so that it can meet the networks in a study.
            return rdfs.train(self.model, data, patches=self.cpu_patches, crops=4, cost=10)
        short = {"patches": self.cpu_patches, "epoch": self.cpu_patches // 2}
        if self.harden:
            short |= {"epoch": 50_000}
        # Short epochs, as a run that is cut short continues from the last.
        settings: dict = {"epoch": 100_000} if rdfs.pick_device(device).type == "cuda" else short
        model = rdfs.load(path.with_stem(self.start)) if self.start else self.model
        settings = settings | ({"learning_rate": 1e-3} if self.start else {})
        resume = path.with_suffix(".resume")
        return rdfs.train(model, data, harden=self.harden, device=device, resume=resume, **settings)


# The camera set has few photos but large ones, and is the most like what users bring.
_MIXED = {"ucid": 3, "camera": 16, "casia": 3}
_SPAM_SOURCES = {"ucid": 1, "camera": 4}
_JPEG = "none|none|none|jpeg:70..90|jpeg:85..100"
# Other scales, softer optics and earlier compression, none of which is the manipulation.
_HISTORY = (
    "none|none|none|resize-area:0.4..0.9|resize-lanczos:0.5..1.5|blur:0.4..1.2,"
    "none|none|jpeg:80..98"
)
# Shrinking leaves only a faint periodic trace, which is learnt at the commonest factors.
_RESIZES = (
    "resize:0.8|resize:0.8|resize-linear:0.8|resize-lanczos:0.8|resize:0.75|resize-linear:0.75|"
    "resize:0.7..0.95|resize:1.1..2|resize-linear:1.1..2"
)
_RESIZE_HISTORY = "none|none|resize-area:0.5,none|none|jpeg:80..98"
_LIGHT_JPEG = "none|none|none|none|jpeg:85..100"
# Task, first, then and start. The two faint traces are first learnt at one strength.
_GENERAL = {
    "median": ("median:3..7", _HISTORY, _JPEG, None),
    "resize": (_RESIZES, _RESIZE_HISTORY, _LIGHT_JPEG, "tracenet-resize"),
    "clahe": ("clahe:1.5..8", _HISTORY, _JPEG, None),
    "awgn": ("awgn:1|awgn:1..2|awgn:1..5", _HISTORY, _LIGHT_JPEG, "tracenet-awgn"),
}
# Thousands of patches that a CPU trains on, in the order of TASKS.
_CPU_THOUSANDS = {
    "bsnet": (320, 256, 256, 192),
    "bcnet": (140, 96, 96, 64),
    "vgg": (140, 112, 112, 80),
    "tracenet": (192, 320, 256, 256),
}

RECIPES = {
    **{
        name: CheckpointRecipe("tracenet", task, _MIXED, 256_000, first, then, start)
        for name, (task, first, then, start) in _GENERAL.items()
    },
    **{
        # Fresh noise on each draw keeps a network from learning one noise field by heart.
        f"{model}-{task}": CheckpointRecipe(
            model, task, {"ucid": 4 if task == "awgn" else 1}, 1000 * thousands
        )
        for model, lengths in _CPU_THOUSANDS.items()
        for task, thousands in zip(TASKS, lengths, strict=True)
    },
    "bsnet-median-camera": CheckpointRecipe("bsnet", "median", {"camera": 1}, 80_000),
    "bsnet-resize-camera": CheckpointRecipe("bsnet", "resize", {"camera": 1}, 128_000),
    "median-hardened": CheckpointRecipe("hardnet", "median", {"ucid": 1}, 500_000, harden=True),
    "clahe-hardened": CheckpointRecipe("hardnet", "clahe", {"ucid": 1}, 300_000, harden=True),
    "spam-median": CheckpointRecipe("spam-svm", "median:3..7", _SPAM_SOURCES, 5000),
    "spam-clahe": CheckpointRecipe("spam-svm", "clahe:4..7", _SPAM_SOURCES, 5000),
}
