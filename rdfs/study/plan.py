"""Turns a study's names into checked objects, so that a mistake shows before any long work."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from rdfs import attacks
from rdfs.attacks import Attack, FeatureDescent, margin_for
from rdfs.attacks.registry import FEATURES
from rdfs.errors import UsageError, look_up, require
from rdfs.imaging.finding import find_images
from rdfs.imaging.tasks import GIVEN, parse_operation
from rdfs.keys import check_selection
from rdfs.models import Detector
from rdfs.selection import feature_count
from rdfs.settings import build
from rdfs.study.entrants import Entrant, ready_made, to_train
from rdfs.study.settings import ImageSet, Study, entry_table, task_name
from rdfs.training.recipes import AnyHeadRecipe, head_recipe
from rdfs.transferability import NO_ATTACK_ON_FACES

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
    entrants: list[Entrant]
    trials: list[Trial]
    feature_trials: list[FeatureTrial]
    inputs: list[
        Path
    ]  # Files that the study reads, and that have the suffix of one that it writes.


def make_plan(study: Study, sets: dict[str, ImageSet], base: Path) -> Plan:
    for each in sets.values():
        for folder in filter(None, (each.path, each.pristine, each.manipulated)):
            find_images(folder, quiet=True)
    parse_operation(study.first), parse_operation(study.then)
    _require_distinct("task", map(task_name, study.tasks))
    tasks = {task_name(task): task for task in study.tasks}
    tasks_of = {name: list(tasks) if each.path else [GIVEN] for name, each in sets.items()}

    entrants = [ready_made(entry, study, tasks_of, base) for entry in study.detectors]
    for entry in study.models:
        entrants += to_train(entry, study, tasks_of)
    for entrant in entrants:
        study_head_recipe(entrant.detector, study)
        for k in {*study.k} - {"N"}:
            try:
                check_selection(int(k), feature_count(entrant.detector))
            except UsageError as error:
                raise UsageError(f"{entrant.label}: {error}") from None

    for task in {entrant.task for entrant in entrants}:
        labels = {entrant.label: entrant for entrant in entrants if entrant.task == task}
        for members in study.ensembles:
            require(len(members) > 1, "an ensemble names two or more detectors")
            for member in members:
                look_up("member of an ensemble", member, labels)

    trials = [trial for entry in study.attacks for trial in _trials(entry, study)]
    _require_distinct("detector", (f"{each.label} for {each.task}" for each in entrants))
    _require_distinct(
        "attack", (f"{each.label} at margin {each.attack.margin:g}" for each in trials)
    )
    on_features = [each for each in trials if isinstance(each.attack, FeatureDescent)]
    for entrant in entrants if on_features else ():
        feature_count(entrant.detector)
    require(
        study.k or not any(each.attack.subsets for each in on_features),
        "an attack with subsets needs the values of K; set k",
    )
    on_pixels = [each for each in trials if each not in on_features]
    of_faces = {entrant.detector.judges_faces for entrant in entrants}
    require(
        len(of_faces) == 1, "illuminant-knn judges pairs of faces, so it needs a study to itself"
    )
    require(not (on_pixels and any(of_faces)), NO_ATTACK_ON_FACES)
    files = [entrant.file for entrant in entrants] + [images.faces for images in sets.values()]
    inputs = [file for file in files if file]
    return Plan(study, sets, tasks | {GIVEN: None}, entrants, on_pixels, on_features, inputs)


def study_head_recipe(detector: Detector, study: Study) -> AnyHeadRecipe:
    """`heads` is for networks. A classical detector's keyed heads are fitted as its own was."""
    return head_recipe(detector.info, {} if detector.is_classical else study.heads)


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
    shared = [round(margin_for(each), 4) for each in study.probabilities] or study.margins
    has_own_margin = "margin" in settings or attack.margin > 0
    margins = [attack.margin] if has_own_margin else sorted(set(shared))
    return [_Trial(label, replace(attack, margin=margin)) for margin in margins]


def _require_distinct(kind: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        require(count == 1, f"the study has the {kind} {name} twice; drop one or give it a label")
