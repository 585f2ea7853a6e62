"""A study's detectors: those that it loads, and those that it trains."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from rdfs import checkpoints, models
from rdfs.core.disk.result_cache import ResultCache
from rdfs.core.errors import look_up, require
from rdfs.core.progress import log
from rdfs.core.settings import NonNegativeInt, checked
from rdfs.data import Dataset
from rdfs.imaging.tasks import covers
from rdfs.models import Detector
from rdfs.models.own import as_detector
from rdfs.study.settings import Study, entry_table, task_name
from rdfs.training import train
from rdfs.training.recipes import network_recipe
from rdfs.training.trainer import resolve_training


@dataclass(frozen=True)
class DetectorSpec:
    """A detector that the study asks for, on one image set and task.

    Attributes:
        training: its settings, if it is yet to be trained.
        file: where it was loaded from, if it is the user's own.
    """

    label: str
    images: str
    task: str
    detector: Detector
    training: dict[str, Any] | None = None
    file: Path | None = None


def to_train(entry: Any, study: Study, tasks_of: dict[str, list[str]]) -> list[DetectorSpec]:
    name, label, own = entry_table(entry, "models")
    only_images, only_task = own.pop("images", None), own.pop("task", None)
    kind = models.KINDS.get(name) if isinstance(name, str) else None
    descends = (kind is None or kind.trains_by_gradient) and not own.get("frozen")
    shared = study.training if descends else {}
    settings: dict[str, Any] = {"seed": study.seed, "preset": study.preset} | shared | own
    seed, preset = checked("seed", settings.pop("seed"), NonNegativeInt), settings.pop("preset")
    if isinstance(name, torch.nn.Module):
        label = label or type(name).__name__
    else:
        name = str(name)
    untrained, training, _ = resolve_training(name, study.input, settings, preset=preset, seed=seed)
    label, training["seed"] = label or name, seed
    taken = untrained.info.input
    taken.require_accepts(replace(study.input, content=taken.content), label)
    specs = [
        DetectorSpec(
            f"{label}@{images}" if len(tasks_of) > 1 else label, images, task, untrained, training
        )
        for images, tasks in tasks_of.items()
        for task in tasks
        if only_images in (None, images) and (not only_task or task_name(only_task) == task)
    ]
    require(specs, f"the images and task given for {label} are not among the study's")
    return specs


def loaded(entry: Any, study: Study, base: Path) -> DetectorSpec:
    """An entry of `detectors`. Its images and task are empty unless it names them."""
    name, label, table = entry_table(entry, "detectors")
    for key in table:
        look_up(
            "key of a detector", key, dict.fromkeys(("name", "label", "images", "task", "model"))
        )
    file = None
    if isinstance(name, torch.nn.Module):
        detector = as_detector(name, study.input)
        label = label or detector.info.architecture
    else:
        is_file = name not in checkpoints.files() and (Path(name).suffix or (base / name).exists())
        file = base / name if is_file else None
        detector = models.load(file or name, model=table.get("model"))
        label = label or Path(name).stem
    task = task_name(table["task"]) if "task" in table else ""
    return DetectorSpec(label, table.get("images", ""), task, detector, file=file)


def ready_made(spec: DetectorSpec, study: Study, tasks_of: dict[str, list[str]]) -> DetectorSpec:
    """A loaded detector, on its image set and task."""
    label, detector, images = spec.label, spec.detector, spec.images or next(iter(tasks_of))
    tasks = look_up("image set", images, tasks_of)
    task = spec.task or detector.info.task or tasks[0]
    if (
        task not in tasks
        and len(covered := [offered for offered in tasks if covers(task, offered)]) == 1
    ):
        (task,) = covered
    require(
        task in tasks,
        f"{label} detects {task}, but the study has {', '.join(tasks)}; "
        f'to try it on one of those, write {{name = "...", task = "{tasks[0]}"}}',
    )
    detector.info.input.require_accepts(
        replace(study.input, content=detector.info.input.content), label
    )
    return replace(spec, images=images, task=task)


def trained(
    spec: DetectorSpec, data: Dataset, cache: ResultCache, device: torch.device
) -> Detector:
    """The spec's detector on the device, trained now unless an earlier run did so."""
    start = spec.detector
    if spec.training is None:
        return copy.deepcopy(start).to(device)
    changes = {name: value for name, value in spec.training.items() if name != "seed"}
    recipe: object = start.info.settings
    if start.kind.trains_by_gradient:
        recipe = network_recipe(start.info, device, len(data.train), changes)
    inputs = (recipe, spec.training["seed"], data.fitting_fingerprint, data.output)
    path = cache.path("detector", start.fingerprint(), *inputs)
    if not path.exists():
        log.info("training %s for %s", spec.label, spec.task)
        files: dict[str, Any] = {"resume": path.with_suffix(".resume"), "out": path, "force": True}
        train(copy.deepcopy(start), data, device=device, **files, **spec.training)
    return models.load(path, model=start, device=device)
