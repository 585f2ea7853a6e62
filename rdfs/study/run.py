"""Runs a study, one task at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rdfs.core.compute.devices import DeviceLike, describe_run, pick_device
from rdfs.core.compute.distributed import distributed_context
from rdfs.core.disk.files import PathLike
from rdfs.core.disk.result_cache import ResultCache
from rdfs.core.goals import Goal
from rdfs.core.progress import one_job
from rdfs.report.study import write_study
from rdfs.study.detector_run import attacked
from rdfs.study.exports import StudyFolders, export, study_folder
from rdfs.study.feature_attacks import FeatureAttacks
from rdfs.study.jobs import distribute_study, jobs_for, sources_of
from rdfs.study.measures import Results, describe_data, measure_clean, measure_transfer
from rdfs.study.plan import make_plan
from rdfs.study.selection_measures import measure_rdfs
from rdfs.study.settings import image_sets, read_study
from rdfs.study.task_run import TaskRun


@one_job()
def run_study(
    study: PathLike | Mapping[str, Any],
    *,
    out: PathLike,
    images: PathLike | Mapping[str, PathLike] | None = None,
    device: DeviceLike = None,
    changes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train, attack and protect as a study says, and write its report.

    Under `torchrun`, all ranks must call it, with an `out` that they all see. They share the cache.

    Args:
        out: the folder for the report. A rerun does only what has changed.
        device: where to work; the default is the best one present.
        study: a TOML file, or a mapping with the same keys.
        images: a folder, or one for each image set by name, in place of the study's.
        changes: keys that replace the study's, such as `{"seed": 1}`.

    Returns:
        What results.json holds.
    """
    settings, base = read_study(study, changes or {})
    plan = make_plan(settings, image_sets(settings, base, images), base)
    settings = plan.study
    if not isinstance(study, Mapping):
        plan.inputs.append(Path(study))
    ranks, target, cache = (
        distributed_context(),
        pick_device(device),
        ResultCache(Path(out, "steps")),
    )
    shown = ("title", "patch_size", "direction", "keys", "false_alarms", "seed")
    about = {name: getattr(settings, name) for name in shown}
    about |= {"patch_size": settings.input.patch_size or "whole"} | describe_run(target)
    about["settings"] = settings.as_recorded()

    def task_runs() -> Iterator[TaskRun]:
        # One at a time, as each holds its data.
        every = (TaskRun(plan, task, cache, target) for task in plan.tasks)
        return (task_run for task_run in every if task_run.specs)

    with ExitStack() as held:
        folders: list[StudyFolders] = []  # Only rank 0 has them.
        ranks.run_on_rank_zero(
            lambda: folders.append(held.enter_context(study_folder(cache, plan)))
        )
        if ranks.world_size > 1:
            distribute_study(ranks, task_runs)
        return ranks.run_on_rank_zero(lambda: _report(task_runs(), Results(about), folders[0]))


def _report(
    task_runs: Iterable[TaskRun], results: Results, folders: StudyFolders
) -> dict[str, Any]:
    for task_run in task_runs:
        _measure(task_run, results, folders)
    tables = (results.tables, results.samples, results.examples)
    return write_study(results.about, *tables, folders.public)


def _measure(task_run: TaskRun, results: Results, folders: StudyFolders) -> None:
    for name, test in task_run.tests.items():
        results.about["direction"] = Goal.parse(
            task_run.plan.study.direction, task_run.data(name).output
        ).name
        describe_data(results, task_run.task, name, task_run.data(name), test)
    for labels in sources_of(task_run):
        for job in jobs_for(task_run, labels):
            job()
        # So a slow step that the jobs lack is an error, and cannot fall to rank 0 unnoticed.
        with task_run.cache.read_only():
            _measure_source(task_run, labels, results, folders)


def _measure_source(
    task_run: TaskRun, labels: list[str], results: Results, folders: StudyFolders
) -> None:
    plan, task = task_run.plan, task_run.task
    runs = [task_run.runs[label] for label in labels]
    if len(runs) == 1:
        export(task_run.activate(labels[0]), task, folders)
        for name, test in task_run.tests.items():
            measure_clean(results, task, runs[0], name, test)
    attacks = [attacked(runs, trial) for trial in plan.trials]
    for outcome in attacks:
        measure_transfer(results, task, outcome, list(task_run.runs.values()))
    if len(runs) > 1:
        return
    (run,) = runs
    on_features = FeatureAttacks(run, plan.feature_trials)
    for row in on_features.rows():
        results.tables["feature_attacks"].append({"task": task} | row)
    if plan.study.k:
        measure_rdfs(results, task, run, attacks, on_features)
