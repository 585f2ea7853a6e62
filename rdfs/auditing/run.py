"""Runs an audit, and says in short what it found."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from rdfs.attacks.victim import try_out
from rdfs.auditing.attackers import attackers_of
from rdfs.auditing.checks import check_gradients, run_checks
from rdfs.auditing.curves import Curves, curve_rows
from rdfs.auditing.photo_attackers import photo_attackers
from rdfs.auditing.photos import PhotoAudit
from rdfs.auditing.scorers import ScorerModel
from rdfs.auditing.settings import AuditSettings, audit_settings
from rdfs.auditing.summary import summarise
from rdfs.auditing.surrogates import Surrogates
from rdfs.core.classes import PRISTINE
from rdfs.core.compute.devices import (
    DeviceLike,
    describe_run,
    device_of,
    in_eval_mode,
    pick_device,
    seeded,
    with_gradients,
)
from rdfs.core.disk.files import PathLike
from rdfs.core.disk.outputs import reserved
from rdfs.core.disk.result_cache import ResultCache
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import NoGradientError, require
from rdfs.core.goals import FRAME, HIDE, UNTARGETED, Goal
from rdfs.core.progress import log, one_job
from rdfs.data import Dataset, Patches
from rdfs.evaluation.accuracy import unseen_test_patches
from rdfs.imaging.tasks import GIVEN
from rdfs.metrics.classification import summarise_logits
from rdfs.models import Detector
from rdfs.models.own import as_detector
from rdfs.models.photo.base import PhotoDetector
from rdfs.models.scoring import class_logits
from rdfs.report.audit import AUDIT_FILES, check_audit_folder, write_audit
from rdfs.report.rows import Row
from rdfs.training.calibration import set_false_alarms


@one_job()
def audit(
    detector: nn.Module,
    data: Dataset,
    *,
    out: PathLike | None = None,
    quick: bool = False,
    original: nn.Module | None = None,
    sources: Sequence[nn.Module] = (),
    seed: int = 0,
    device: DeviceLike = None,
    force: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Measure what a detector still gets right on photos and patches, as the budget grows.

    Args:
        detector: any detector, or a module of your own.
        data: a data set. Its test part is attacked. For patches, the threshold is set on its
            validation part; photos get the verdict of `detect`.
        out: a folder for the report. The same call then continues one that was cut short.
        quick: take fewer steps and keys, to suit a CPU.
        force: replace an earlier report.
        seed, device: as in `rdfs.train`.
        original: the detector before its defence, if the attacker has it.
        sources: networks to transfer attacks from. The default is pretrained ones of the task.
        changes: fields of `AuditSettings`, such as `level="photo"` or `patches=500`.

    Returns:
        What results.json holds. Its `summary` gives the finding in a few sentences.
    """
    settings, target = audit_settings(quick, changes), pick_device(device)
    require(data.input.side, "an audit works on patches, or images of one size; set either")
    _goals(settings, data)
    if out is not None:
        check_audit_folder(Path(out), data.files, force=force)

    def own_copy(model: nn.Module) -> Detector:
        with with_gradients():
            copied = copy.deepcopy(as_detector(model, data.input, data.output))
        copied.info.input.require_accepts(data.input)
        copied.info.output.columns_for(data.output)
        return in_eval_mode(copied.to(target)).requires_grad_(False)

    audited = own_copy(detector)
    settings = replace(settings, level=_level(settings, audited, data))
    data.require_parts(*(["test"] if settings.level == "photo" else ["validation", "test"]))
    test = unseen_test_patches([audited], data)
    # The verdict on photos keeps its own threshold.
    judge = None if settings.level == "patch" else PhotoDetector(own_copy(detector))
    if data.output.pristine is not None and settings.level != "photo":
        with seeded(seed, target):
            set_false_alarms(audited, data.validation, settings.false_alarms)
    known = (own_copy(original) if original else None, [*map(own_copy, sources)])
    surrogates = Surrogates(audited, data, settings, seed, *known)
    if out is None:
        return write_audit(_measure(surrogates, judge, test, None), None)
    given = [
        known_detector.fingerprint()
        for known_detector in (audited, judge and judge.detector, known[0], *known[1])
        if known_detector
    ]
    run = fingerprint(
        given, original is None, data.fitting_fingerprint, test.images, settings, seed
    )
    with reserved(Path(out), AUDIT_FILES, run, force=force) as folder:
        return write_audit(_measure(surrogates, judge, test, ResultCache(folder.state)), folder)


def _level(settings: AuditSettings, detector: Detector, data: Dataset) -> Any:
    hides = HIDE in [goal.name for goal in _goals(settings, data)]
    has_photos = data.test_photos is not None and hides
    if settings.level is None:
        return "both" if has_photos and data.patch_size and detector.info.patch_size else "patch"
    require(
        has_photos or settings.level == "patch",
        "an audit of photos hides manipulations, so it needs image files, a pristine class and "
        "the direction hide",
    )
    return settings.level


def _measure(
    surrogates: Surrogates, judge: PhotoDetector | None, test: Patches, finished: ResultCache | None
) -> dict[str, Any]:
    audited, data, settings = surrogates.detector, surrogates.data, surrogates.settings
    differentiable = _has_gradients(audited, test.images[:1])
    results: dict[str, Any] = {"photos": None, "curves": [], "checks": []}
    methods: dict[str, str] = {}
    if settings.level != "photo":
        tables, methods = _attack_patches(surrogates, test, differentiable, finished)
        results |= tables
    if judge and data.test_photos:
        log.info("attacking whole photos")
        surrogates.reference = PRISTINE
        attackers = [*photo_attackers(judge, surrogates, differentiable=differentiable)]
        unseen = data.test_photos[np.isin(data.test_photos.scenes, test.scenes)]
        results["photos"], checks = PhotoAudit(judge, attackers, settings, finished).run(unseen)
        results["checks"] += checks
        methods |= {attacker.name: attacker.method for attacker in attackers}
    task = data.task.name
    about = {
        "task": GIVEN if task == "none" else task,
        "images": data.name,
        "unit": data.unit,
        "keyed": audited.info.has_secret,
        "seed": surrogates.seed,
        **asdict(settings),
        **describe_run(device_of(audited)),
    }
    with seeded(surrogates.seed, device_of(audited)):
        logits = class_logits(audited, test.images, data.output)
    clean = asdict(summarise_logits(logits, test.labels, test.scenes, data.output))
    results = {"about": about, "clean": clean, **results}
    return {"summary": summarise(results), **results, "attackers": methods}


def _attack_patches(
    surrogates: Surrogates, test: Patches, differentiable: bool, finished: ResultCache | None
) -> tuple[dict[str, list[Row]], dict[str, str]]:
    audited, data, settings = surrogates.detector, surrogates.data, surrogates.settings
    is_random = try_out(audited, test.images, gradients=False).is_random
    tables: dict[str, list[Row]] = {"curves": [], "checks": []}
    methods: dict[str, str] = {}
    budgets = sorted(set(settings.budgets), reverse=True)
    for goal in _goals(settings, data):
        count = settings.framed if goal.name == FRAME else settings.patches
        parts: list[Curves] = []
        for reference, patches in _by_reference(
            goal, test.spread(goal.applies_to(test.labels), count)
        ):
            surrogates.reference, label = reference, int(patches.labels[0])
            judge = ScorerModel(surrogates.scorer_of(audited), audited)
            curves = Curves(audited, judge, reference, patches, budgets, is_random, finished)
            attackers = list(attackers_of(surrogates, label, differentiable=differentiable))
            for attacker in attackers:
                log.info("%s: %s", goal.name, attacker.name)
                curves.run(attacker, settings.steps)
            if not tables["checks"]:
                tables["checks"] += run_checks(curves, attackers, settings)
            kinds = {HIDE: "manipulated", FRAME: "pristine", UNTARGETED: data.classes[reference]}
            kind = kinds.get(goal.name, goal.name)
            tables["checks"] += check_gradients(curves, attackers, settings, kind)
            methods |= curves.methods
            parts.append(curves)
        if parts:
            tables["curves"] += [{"direction": goal.name} | row for row in curve_rows(parts)]
    return tables, methods


def _goals(settings: AuditSettings, data: Dataset) -> list[Goal]:
    usual = (UNTARGETED,) if data.output.pristine is None else (HIDE, FRAME)
    directions = dict.fromkeys(settings.direction or usual)
    require(settings.framed or {*directions} != {FRAME}, "to frame, set framed above 0")
    return [Goal.parse(direction, data.output) for direction in directions]


def _by_reference(goal: Goal, patches: Patches) -> Iterator[tuple[int, Patches]]:
    """The goal as problems of two classes: to reach one class, or to leave each patch's own."""
    if goal.target is not None:
        yield goal.target, patches.against(goal.target)
    else:
        for label in patches.labels.unique().tolist():
            yield label, patches[patches.labels == label].against(label)


def _has_gradients(detector: Detector, sample: torch.Tensor) -> bool:
    try:
        try_out(detector, sample, gradients=True)
    except NoGradientError:
        return False
    return True
