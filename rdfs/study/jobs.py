"""A study's slow steps, as jobs that any rank can do. Each leaves its result in the cache."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from rdfs.core.compute.distributed import DistributedContext
from rdfs.study.detector_run import attacked
from rdfs.study.exports import protected_file
from rdfs.study.feature_attacks import FeatureAttacks
from rdfs.study.plan import Trial
from rdfs.study.task_run import TaskRun

Job = Callable[[], object]


def distribute_study(ranks: DistributedContext, task_runs: Callable[[], Iterable[TaskRun]]) -> None:
    """Each job is done whole by one rank, as it would be alone."""
    ranks.distribute_jobs(
        partial(task_run.detector, spec)
        for task_run in task_runs()
        for spec in task_run.specs
        if spec.training is not None
    )
    ranks.distribute_jobs(
        job
        for task_run in task_runs()
        for labels in sources_of(task_run)
        for job in jobs_for(task_run, labels)
    )


def sources_of(task_run: TaskRun) -> list[list[str]]:
    """What is attacked: each detector alone, and then each ensemble."""
    return [*([spec.label] for spec in task_run.specs), *task_run.plan.study.ensembles]


def jobs_for(task_run: TaskRun, labels: list[str]) -> Iterator[Job]:
    """All that the measurements of one source read from the cache."""
    plan, label = task_run.plan, labels[0]

    def attack(trial: Trial) -> None:
        attacked([task_run.runs[member] for member in labels], trial)

    def score() -> None:
        for test in task_run.tests.values():
            task_run.runs[label].logits(test.images)

    def fit_heads(k: int | str) -> None:
        run = task_run.activate(label)
        run.keyed(run.sizes[0] if isinstance(k, str) else k)

    def attack_features() -> None:
        FeatureAttacks(task_run.activate(label), plan.feature_trials).rows()

    def protect() -> None:
        run = task_run.activate(label)
        run.logits(run.data.validation.images)
        protected_file(run)

    yield from (partial(attack, trial) for trial in plan.trials)
    if len(labels) > 1:
        return
    if plan.feature_trials:
        yield attack_features
    if plan.study.k:
        yield from (partial(fit_heads, k) for k in dict.fromkeys(["N", *plan.study.k]))
        yield protect
    yield score
