"""Runs a study, one task at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

from rdfs.compute.devices import DeviceLike, describe_run, pick_device
from rdfs.compute.ranks import join_team
from rdfs.disk.files import PathLike
from rdfs.disk.steps import Steps
from rdfs.progress import one_job
from rdfs.report import write_report
from rdfs.study.exports import StudyFolders, export, study_folder
from rdfs.study.feature_attacks import FeatureAttacks
from rdfs.study.measures import describe_data, measure_clean, measure_transfer
from rdfs.study.plan import make_plan
from rdfs.study.results import Results
from rdfs.study.selection_measures import measure_rdfs
from rdfs.study.settings import image_sets, read_study
from rdfs.study.sharing import share_steps
from rdfs.study.stage import Stage
from rdfs.study.subject import attacked


@one_job()
def run_study(
    study: PathLike | Mapping[str, Any],
    *,
    out: PathLike,
    images: PathLike | Mapping[str, PathLike] | None = None,
    device: DeviceLike = None,
    changes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Run a study, write its report to `out`, and return what results.json holds.

    Under `torchrun`, all ranks must call it, with an `out` that they all see. They share the steps.

    Args:
        study: a TOML file, or a mapping with the same keys.
        images: a folder, or one for each image set by name, in place of the study's.
        changes: keys that replace the study's, such as `{"seed": 1}`.
    """
    settings, base = read_study(study, changes or {})
    plan = make_plan(settings, image_sets(settings, base, images), base)
    if not isinstance(study, Mapping):
        plan.inputs.append(Path(study))
    team, target, steps = join_team(), pick_device(device), Steps(Path(out, "steps"))
    shown = ("title", "patch_size", "direction", "keys", "false_alarms", "seed")
    about = {name: getattr(settings, name) for name in shown}
    about |= {"patch_size": settings.patch_size or "whole"} | describe_run(target)

    def stages() -> Iterator[Stage]:
        # One at a time, as each holds its data.
        every = (Stage(plan, task, steps, target) for task in plan.tasks)
        return (stage for stage in every if stage.entrants)

    with ExitStack() as held:
        folders: list[StudyFolders] = []  # Only the leader has them.
        team.from_leader(lambda: folders.append(held.enter_context(study_folder(steps, plan))))
        if team.size > 1:
            share_steps(team, stages)
        return team.from_leader(lambda: _report(stages(), Results(about), folders[0]))


def _report(stages: Iterable[Stage], results: Results, folders: StudyFolders) -> dict[str, Any]:
    for stage in stages:
        _measure(stage, results, folders)
    tables = (results.tables, results.samples, results.examples)
    return write_report(results.about, *tables, folders.public)


def _measure(stage: Stage, results: Results, folders: StudyFolders) -> None:
    plan, task, subjects = stage.plan, stage.task, list(stage.subjects.values())
    for name, test in stage.tests.items():
        describe_data(results, task, name, stage.data(name), test)
    for label in stage.subjects:
        subject = stage.turn_to(label)
        export(subject, task, folders)
        for name, test in stage.tests.items():
            measure_clean(results, task, subject, name, test)
        attacks = [attacked([subject], trial) for trial in plan.trials]
        for outcome in attacks:
            measure_transfer(results, task, outcome, subjects)
        on_features = FeatureAttacks(subject, plan.feature_trials)
        for row in on_features.rows():
            results.tables["feature_attacks"].append({"task": task} | row)
        if plan.study.k:
            measure_rdfs(results, task, subject, attacks, on_features)
    for members, trial in product(plan.study.ensembles, plan.trials):
        outcome = attacked([stage.subjects[member] for member in members], trial)
        measure_transfer(results, task, outcome, subjects)
