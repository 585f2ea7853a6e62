"""Turns a study's names into checked objects, so that a mistake shows before any long work."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from rdfs import attacks
from rdfs.attacks import Attack, FeatureDescent, margin_for
from rdfs.attacks.registry import FEATURES
from rdfs.core.errors import UsageError, look_up, require
from rdfs.core.keys import check_selection
from rdfs.core.settings import build
from rdfs.core.specs import InputSpec
from rdfs.imaging.finding import find_images
from rdfs.imaging.tasks import GIVEN, Task
from rdfs.models import Detector
from rdfs.models.detector import with_features
from rdfs.study.detector_specs import DetectorSpec, ready_made, to_train
from rdfs.study.settings import ImageSet, Study, entry_table, task_name
from rdfs.training.recipes import AnyHeadRecipe, head_recipe

A = TypeVar("A", Attack, FeatureDescent)


@dataclass(frozen=True)
class _Trial(Generic[A]):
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
    Task.parse(None, study.first, study.then)
    _require_distinct("task", map(task_name, study.tasks))
    tasks = {task_name(task): task for task in study.tasks}
    tasks_of = {
        name: list(tasks) if image_set.path else [GIVEN] for name, image_set in sets.items()
    }

    specs = [ready_made(entry, study, tasks_of, base) for entry in study.detectors]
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
