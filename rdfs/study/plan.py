"""Turns a study's names into checked objects, so that a mistake shows before any long work."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rdfs import attacks
from rdfs.attacks import Attack, FeatureDescent, margin_for
from rdfs.attacks.registry import FEATURES
from rdfs.core.errors import UsageError, look_up, require
from rdfs.core.keys import check_selection
from rdfs.core.settings import build
from rdfs.core.specs import InputSpec
from rdfs.data.datasets import SIZE_IF_ANY
from rdfs.data.listings import names_its_classes
from rdfs.imaging.finding import find_images
from rdfs.imaging.tasks import GIVEN, Task
from rdfs.models import Detector, DetectorInfo
from rdfs.models.detector import with_features
from rdfs.models.registry import kind_named
from rdfs.study.detector_specs import DetectorSpec, loaded, ready_made, to_train
from rdfs.study.settings import ImageSet, Study, entry_table, task_name
from rdfs.training.recipes import AnyHeadRecipe, head_recipe


@dataclass(frozen=True)
class _Trial[A: (Attack, FeatureDescent)]:
    """An attack at one margin."""

    label: str
    attack: A

    @property
    def names(self) -> dict[str, object]:
        return {"attack": self.label, "margin": self.attack.margin}


Trial = _Trial[Attack]
FeatureTrial = _Trial[FeatureDescent]


@dataclass(frozen=True)
class Plan:
    study: Study
    sets: dict[str, ImageSet]
    tasks: dict[str, Any]
    specs: list[DetectorSpec]
    trials: list[Trial]
    feature_trials: list[FeatureTrial]
    # Files that the study reads, and that have the suffix of one that it writes.
    inputs: list[Path]


def make_plan(study: Study, sets: dict[str, ImageSet], base: Path) -> Plan:
    for image_set in sets.values():
        for folder in filter(None, (image_set.path, image_set.pristine, image_set.manipulated)):
            find_images(folder, quiet=True)
    ready = [loaded(entry, study, base) for entry in study.detectors]
    study = _with_defaults(study, [spec.detector.info for spec in ready], sets)
    Task.parse(None, study.first, study.then)
    _require_distinct("task", map(task_name, study.tasks))
    tasks = {task_name(task): task for task in study.tasks}
    tasks_of = {
        name: list(tasks) if image_set.path else [GIVEN] for name, image_set in sets.items()
    }

    specs = [ready_made(spec, study, tasks_of) for spec in ready]
    for entry in study.models:
        specs += to_train(entry, study, tasks_of)
    for spec in specs:
        study_head_recipe(spec.detector, study)
        for k in {*study.k} - {"N"}:
            try:
                check_selection(int(k), with_features(spec.detector).feature_count())
            except UsageError as error:
                raise UsageError(f"{spec.label}: {error}") from None

    for task in {spec.task for spec in specs}:
        labels = {spec.label: spec for spec in specs if spec.task == task}
        for members in study.ensembles:
            require(len(members) > 1, "an ensemble names two or more detectors")
            for member in members:
                look_up("member of an ensemble", member, labels)

    trials = [trial for entry in study.attacks for trial in _trials(entry, study)]
    _require_distinct("detector", (f"{spec.label} for {spec.task}" for spec in specs))
    _require_distinct(
        "attack", (f"{trial.label} at margin {trial.attack.margin:g}" for trial in trials)
    )
    on_features = [trial for trial in trials if isinstance(trial.attack, FeatureDescent)]
    for spec in specs if on_features else ():
        with_features(spec.detector)
    require(
        study.k or not any(trial.attack.subsets for trial in on_features),
        "an attack with subsets needs the values of K; set k",
    )
    on_pixels = [trial for trial in trials if trial not in on_features]
    taken = InputSpec.common(spec.detector.info.input for spec in specs)
    if on_pixels:
        taken.require_pixels("attack on pixels")
    files = [spec.file for spec in specs] + [images.faces for images in sets.values()]
    inputs = [file for file in files if file]
    return Plan(study, sets, tasks | {GIVEN: None}, specs, on_pixels, on_features, inputs)


def _with_defaults(study: Study, ready: list[DetectorInfo], sets: dict[str, ImageSet]) -> Study:
    """What the file leaves out follows its ready-made detectors and its images."""
    size, taken = study.size, [info.input for info in ready]
    if not size and not any(spec.patch_size for spec in taken):
        size = max((spec.size or 0 for spec in taken), default=0) or None
        size = size or (SIZE_IF_ANY if any(info.output.per_pixel for info in ready) else None)
    names = (entry_table(entry, "models")[0] for entry in study.models)
    kinds = [kind_named(name) for name in names if isinstance(name, str)]
    channels: list[int] = [spec.channels for spec in taken] or [
        kind.default_channels for kind in kinds
    ]
    colour = 3 in channels or bool(size and not taken)
    paths = [image_set.path for image_set in sets.values() if image_set.path]
    is_labelled = paths and all(names_its_classes(p, needs_pristine=not size) for p in paths)
    tasks = study.tasks or [GIVEN if is_labelled else "median"]
    if size and GIVEN not in tasks and paths:  # A task makes patches, here of that size.
        study, size = replace(study, patch_size=size), None
    return replace(
        study, size=size, colour=colour if study.colour is None else study.colour, tasks=tasks
    )


def study_head_recipe(detector: Detector, study: Study) -> AnyHeadRecipe:
    """`heads` is for networks. A classical detector's keyed heads are fitted as its own was."""
    return detector.kind.learner(detector.info, {}) or head_recipe(detector, study.heads)


def _trials(entry: Any, study: Study) -> list[_Trial]:
    name, label, settings = entry_table(entry, "attacks")
    if isinstance(name, Attack | FeatureDescent):
        attack, label = name, label or type(name).__name__
    else:
        if name == FEATURES:
            attack = build(FeatureDescent, settings, f"attack {name}")
        else:
            attack = attacks.create(str(name), **{"seed": study.seed, **settings})
        shown = (f"{key}={value}" for key, value in settings.items() if key != "margin")
        label = label or " ".join([name, *shown])
    if isinstance(attack, FeatureDescent):
        label += " (no image)"
    shared = [
        round(margin_for(probability), 4) for probability in study.probabilities
    ] or study.margins
    has_own_margin = "margin" in settings or attack.margin > 0
    margins = [attack.margin] if has_own_margin else sorted(set(shared))
    return [_Trial(label, replace(attack, margin=margin)) for margin in margins]


def _require_distinct(kind: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        require(count == 1, f"the study has the {kind} {name} twice; drop one or give it a label")
