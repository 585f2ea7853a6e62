"""A study's detectors: those that it loads, and those that it trains."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rdfs import checkpoints, models
from rdfs.data import Dataset
from rdfs.disk.steps import Steps
from rdfs.errors import look_up, require
from rdfs.imaging.tasks import covers
from rdfs.imaging.tiling import WHOLE
from rdfs.models import Detector
from rdfs.models.identity import identity_of
from rdfs.models.info import CUSTOM
from rdfs.progress import log
from rdfs.study.settings import Study, entry_table, task_name
from rdfs.training import train
from rdfs.training.recipes import network_recipe
from rdfs.training.trainer import configured


@dataclass(frozen=True)
class Entrant:
    """A detector of the study. With `training` settings it is yet to be trained."""

    label: str
    images: str
    task: str
    detector: Detector
    training: dict[str, Any] | None = None
    file: Path | None = None


def to_train(entry: Any, study: Study, tasks_of: dict[str, list[str]]) -> list[Entrant]:
    name, label, own = entry_table(entry, "models")
    only_images, only_task = own.pop("images", None), own.pop("task", None)
    shared = {} if isinstance(name, str) and name in models.CLASSICAL else study.training
    training: dict[str, Any] = {"seed": study.seed, "preset": study.preset} | shared | own
    seed, preset = training.pop("seed"), training.pop("preset")
    require(
        type(seed) is int and 0 <= seed < 2**63, f"a seed is a whole number from 0, not {seed!r}"
    )
    if isinstance(name, torch.nn.Module):
        untrained, label = models.wrap(name), label or type(name).__name__
    else:
        untrained = models.create(str(name), preset=preset, patch_size=study.patch_size, seed=seed)
    if untrained.info.architecture == CUSTOM:
        untrained.info = replace(untrained.info, preset=preset, patch_size=study.patch_size)
    if untrained.is_classical:
        untrained, training = configured(untrained, training), {}
    else:
        require(study.patch_size != WHOLE, f"{label or name} takes patches; change patch_size")
        network_recipe(untrained.info, torch.device("cpu"), 0, training)
    label, training["seed"] = label or name, seed
    entrants = [
        Entrant(
            f"{label}@{images}" if len(tasks_of) > 1 else label, images, task, untrained, training
        )
        for images, tasks in tasks_of.items()
        for task in tasks
        if only_images in (None, images) and (not only_task or task_name(only_task) == task)
    ]
    require(entrants, f"the images and task given for {label} are not among the study's")
    return entrants


def ready_made(entry: Any, study: Study, tasks_of: dict[str, list[str]], base: Path) -> Entrant:
    name, label, table = entry_table(entry, "detectors")
    for key in table:
        look_up(
            "key of a detector", key, dict.fromkeys(("name", "label", "images", "task", "model"))
        )
    file = None
    if isinstance(name, torch.nn.Module):
        detector = models.wrap(name, patch_size=study.patch_size)
        label = label or detector.info.architecture
    else:
        is_file = name not in checkpoints.files() and (Path(name).suffix or (base / name).exists())
        file = base / name if is_file else None
        detector = models.load(file or name, model=table.get("model"))
        label = label or Path(name).stem
    images = table.get("images", next(iter(tasks_of)))
    tasks = look_up("image set", images, tasks_of)
    task = task_name(table["task"]) if "task" in table else detector.info.task or tasks[0]
    if task not in tasks and len(covered := [each for each in tasks if covers(task, each)]) == 1:
        (task,) = covered
    require(
        task in tasks,
        f"{label} detects {task}, but the study has {', '.join(tasks)}; "
        f'to try it on one of those, write {{name = "...", task = "{tasks[0]}"}}',
    )
    size = detector.info.patch_size
    require(
        size in (WHOLE, study.patch_size),
        f"{label} takes patches of {size}; set patch_size = {size}",
    )
    return Entrant(label, images, task, detector, file=file)


def trained(entrant: Entrant, data: Dataset, steps: Steps, device: torch.device) -> Detector:
    """The entrant's detector on the device, trained now unless an earlier run did so."""
    start = entrant.detector
    if entrant.training is None:
        return copy.deepcopy(start).to(device)
    changes = {name: value for name, value in entrant.training.items() if name != "seed"}
    recipe: object = start.info.settings
    if not start.is_classical:
        recipe = network_recipe(start.info, device, len(data.train), changes)
    inputs = (recipe, entrant.training["seed"], data.fitting_fingerprint)
    path = steps.path("detector", identity_of(start), *inputs)
    if not path.exists():
        log.info("training %s for %s", entrant.label, entrant.task)
        files: dict[str, Any] = {"resume": path.with_suffix(".resume"), "out": path, "force": True}
        train(copy.deepcopy(start), data, device=device, **files, **entrant.training)
    return models.load(
        path, model=start if start.info.architecture == CUSTOM else None, device=device
    )
