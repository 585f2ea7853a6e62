"""Runs an audit, and says in short what it found."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rdfs.attacks.victim import try_out
from rdfs.auditing.attackers import attackers_of
from rdfs.auditing.checks import check_gradients, run_checks
from rdfs.auditing.curves import WORST, Curves, curve_rows
from rdfs.auditing.scorers import ScorerModel
from rdfs.auditing.settings import AuditSettings, audit_settings
from rdfs.auditing.surrogates import Surrogates
from rdfs.core.compute.devices import (
    DeviceLike,
    describe_run,
    device_of,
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
from rdfs.models.scoring import class_logits
from rdfs.report.audit import AUDIT_FILES, check_audit_folder, write_audit
from rdfs.report.rows import Row, where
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
    """Measure the share of patches that a detector still gets right, against the attacker's budget.

    Args:
        detector: any detector, or a module of your own.
        data: a data set. The threshold is set on its validation part, and its test part attacked.
        out: a folder for the report. The same call then continues one that was cut short.
        quick: take fewer steps and keys, to suit a CPU.
        force: replace an earlier report.
        seed, device: as in `rdfs.train`.
        original: the detector before its defence, if the attacker has it.
        sources: networks to transfer attacks from. The default is pretrained ones of the task.
        changes: fields of `AuditSettings`, such as `patches=500`.

    Returns:
        What results.json holds. Its `summary` gives the finding in two sentences.
    """
    settings, target = audit_settings(quick, changes), pick_device(device)
    require(data.input.side, "an audit works on patches, or images of one size; set either")
    _goals(settings, data)
    if out is not None:
        check_audit_folder(Path(out), data.files, force=force)
    data.require_parts("validation", "test")

    def own_copy(model: nn.Module) -> Detector:
        with with_gradients():
            copied = copy.deepcopy(as_detector(model, data.input, data.output))
        copied.info.input.require_accepts(data.input)
        copied.info.output.columns_for(data.output)
        return copied.to(target).eval().requires_grad_(False)

    audited = own_copy(detector)
    test = unseen_test_patches([audited], data)
    if data.output.pristine is not None:
        with seeded(seed, target):
            set_false_alarms(audited, data.validation, settings.false_alarms)
    known = (own_copy(original) if original else None, [*map(own_copy, sources)])
    surrogates = Surrogates(audited, data, settings, seed, *known)
    if out is None:
        return write_audit(*_measure(surrogates, test, None), None)
    given = [
        known_detector.fingerprint()
        for known_detector in (audited, known[0], *known[1])
        if known_detector
    ]
    run = fingerprint(
        given, original is None, data.fitting_fingerprint, test.images, settings, seed
    )
    with reserved(Path(out), AUDIT_FILES, run, force=force) as folder:
        return write_audit(*_measure(surrogates, test, ResultCache(folder.state)), folder)


def _measure(
    surrogates: Surrogates, test: Patches, finished: ResultCache | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The results, and what each attacker does."""
    audited, data, settings = surrogates.detector, surrogates.data, surrogates.settings
    differentiable = _has_gradients(audited, test.images[:1])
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
    task = data.task.name
    about = {
        "task": GIVEN if task == "none" else task,
        "images": data.name,
        "keyed": audited.info.has_secret,
        "seed": surrogates.seed,
        **asdict(settings),
        **describe_run(device_of(audited)),
    }
    with seeded(surrogates.seed, device_of(audited)):
        logits = class_logits(audited, test.images, data.output)
    clean = asdict(summarise_logits(logits, test.labels, test.scenes, data.output))
    return {
        "summary": _summary(about, clean, tables),
        "about": about,
        "clean": clean,
        **tables,
    }, methods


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


def _summary(about: Row, clean: Row, tables: dict[str, list[Row]]) -> str:
    direction = tables["curves"][0]["direction"]
    before, *rows = where(tables["curves"], direction=direction, attacker=WORST)
    attacked = [(row["psnr"], row["right"]["value"]) for row in rows]
    held = [(psnr, share) for psnr, share in attacked if share >= 0.5]
    lost = attacked[len(held) :]
    who = "an attacker who lacks only the key" if about["keyed"] else "an attacker who knows it"
    parts = [f"{_percent(share)} at {psnr:g} dB" for psnr, share in (*held[-1:], *lost[:1])]
    text = (
        f"Set for {_percent(about['false_alarms'])} false alarms "
        f"({_percent(clean['false_alarms']['value'])} on the test images), this detector catches "
        f"{_percent(clean['detection']['value'])} of {clean['detection']['count']} manipulated "
        f"patches with no attack. Of the {before['right']['count']} that were attacked, it caught "
        f"{_percent(before['right']['value'])} before; against {who}, it catches "
    )
    if direction != HIDE:
        text = (
            f"With no attack, this detector's balanced accuracy is "
            f"{_percent(clean['accuracy']['value'])}. "
            f"Of the {before['right']['count']} patches that were attacked ({direction}), "
            f"{_percent(before['right']['value'])} held before; against {who}, it holds "
        )
    text += " but only ".join(parts)
    text += ", a change that nobody can see." if lost and lost[0][0] >= 45 else "."
    if not all(row["passed"] for row in tables["checks"]):
        text += " A check for weak attacks failed, so the true figures may be lower."
    return text


def _percent(share: float) -> str:
    """With the digits that the tables have."""
    return f"{100 * share:.1f}".removesuffix(".0") + "%"
