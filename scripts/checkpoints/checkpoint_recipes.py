"""How each pretrained detector is made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from photo_sources import split_by_name, split_sources

import rdfs
from rdfs.imaging.tasks import Task
from rdfs.training.calibration import hardened_thresholds

TASKS = ("median", "resize", "clahe", "awgn")


@dataclass(frozen=True)
class CheckpointRecipe:
    """`draws` names the image sources, each with the versions that are made of every photo."""

    model: str
    task: str
    draws: Mapping[str, int]
    cpu_patches: int

    def dataset(self, folders: Mapping[str, Path], **changes: Any) -> rdfs.PatchDataset:
        settings: dict[str, Any] = {"task": self.task, "draws": list(self.draws.values())}
        if self.model in rdfs.models.CLASSICAL:
            settings["patch_size"] = "whole"
        own = {source: folders[source] for source in self.draws}
        if "more_cameras" in own:
            settings["split"] = split_by_name(own)
        elif list(own) == ["camera"]:
            settings["split"] = (44, 4, 12)
        return rdfs.PatchDataset([*own.values()], **settings | changes)

    def train(self, folders: Mapping[str, Path], device: str | None, path: Path) -> rdfs.Detector:
        """A GPU gets the trainer's own, longer recipe."""
        data = self.dataset(folders)
        if self.model in rdfs.models.CLASSICAL:
            # With crops it judges patches too, so that it can meet the networks in a study.
            return rdfs.train(self.model, data, patches=self.cpu_patches, crops=4, cost=10)
        short = {"patches": self.cpu_patches, "epoch": self.cpu_patches // 2}
        # Short epochs, as a run that is cut short continues from the last.
        settings: dict = {"epoch": 100_000} if rdfs.pick_device(device).type == "cuda" else short
        resume = path.with_suffix(".resume")
        return rdfs.train(self.model, data, device=device, resume=resume, **settings)


@dataclass(frozen=True)
class HardenedRecipe(CheckpointRecipe):
    """For photos from any camera, so both classes get other scales and a phone's processing."""

    width: int = 16
    # Patches of a second run, from the first one's weights, and that run's own settings.
    more_patches: int = 0
    then: Mapping[str, Any] = field(default_factory=dict)

    def train(self, folders: Mapping[str, Path], device: str | None, path: Path) -> rdfs.Detector:
        task: Any = _clahe_in_tiles_of_any_size if self.task == "clahe" else self.task
        data = self.dataset(folders, task=task, first=_HISTORY, then=_JPEG, pool_megabytes=2000)
        usual = rdfs.models.create(self.model)
        sizes = usual.info.settings | {"width": self.width, "features": 12 * self.width}
        network = usual.kind.build(replace(usual.info, settings=sizes))
        runs: tuple = ((self.cpu_patches, {}), (self.more_patches, _SECOND_RUN | {**self.then}))
        for number, (patches, changes) in enumerate(runs[: 1 + bool(self.more_patches)]):
            if rdfs.pick_device(device).type == "cuda":
                # Against four steps, so long a run would learn to mask its gradients.
                patches, changes = 4 * patches, changes | {"attack_steps": 10}
            settings: dict = _HARDENING | changes | {"patches": patches, "epoch": patches // 5}
            resume = path.with_suffix(f".{number}.resume")
            network.threshold.zero_()
            network = rdfs.train(
                network, data, harden=True, device=device, resume=resume, **settings
            )
        return self.as_shipped(network, folders)

    def as_shipped(self, detector: rdfs.Detector, folders: Mapping[str, Path]) -> rdfs.Detector:
        """With thresholds from whole photos as they are, most of them from cameras."""
        train, validation = (split_sources(folders, part) for part in ("train", "validation"))
        photos = [*train["camera"], *(photo for some in validation.values() for photo in some)]
        own = hardened_thresholds([rdfs.detect(detector, photo).score for photo in photos])
        quality = detector.info.photo_thresholds.lowest_jpeg_quality
        # Commands repeat a detector's task on the user's photos, which have a history already.
        detector.info = replace(
            detector.info,
            task=Task.parse(self.task).name,
            first="none",
            then="none",
            photo_thresholds=replace(own, lowest_jpeg_quality=quality),
            seen_signatures=(),  # They are in signatures.json, once for all.
        )
        return detector


def _clahe_in_tiles_of_any_size(image: np.ndarray) -> np.ndarray:
    """The camera photos are crops. In a whole photo, a tile would be up to four times as wide."""
    tiles = (2, 3, 4, 8)[int(image.sum()) % 4] if min(image.shape) > 512 else 8
    return cv2.createCLAHE(5, (tiles, tiles)).apply(image)


# The camera sets have few photos but large ones, and are the most like what users bring.
ALL_SOURCES = {"ucid": 2, "camera": 14, "more_cameras": 14, "casia": 1}
_SPAM_SOURCES = {"ucid": 1, "camera": 4}
_HISTORY = (
    "none|none|none|none|resize-area:0.4..0.9|denoise:2..6,"
    "none|none|none|sharpen:0.3..1.5,none|none|jpeg:85..98"
)
_JPEG = "none|none|none|jpeg:85..100"
_HARDENING = {"batch_size": 96, "attack_steps": 4, "learning_rate": 3e-3, "weight_decay": 0.03}
_SECOND_RUN = {"learning_rate": 1.5e-3, "seed": 1}
# Thousands of patches that a CPU trains on, in the order of TASKS.
_CPU_THOUSANDS = {
    "bsnet": (320, 256, 256, 192),
    "bcnet": (140, 96, 96, 64),
    "vgg": (140, 112, 112, 80),
    "tracenet": (192, 320, 256, 256),
}

# One training run makes all of these; see inspector_training.py.
INSPECTORS = ("inspect", *TASKS)
RECIPES = {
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
    "median-hardened": HardenedRecipe(
        "hardnet",
        "median",
        ALL_SOURCES,
        1_100_000,
        width=24,
        more_patches=1_400_000,
        then={"attack_steps": 6, "learning_rate": 2e-3},
    ),
    "clahe-hardened": HardenedRecipe(
        "hardnet", "clahe", ALL_SOURCES, 800_000, more_patches=500_000, then={"texture_power": 0}
    ),
    "spam-median": CheckpointRecipe("spam-svm", "median:3..7", _SPAM_SOURCES, 5000),
    "spam-clahe": CheckpointRecipe("spam-svm", "clahe:4..7", _SPAM_SOURCES, 5000),
}
