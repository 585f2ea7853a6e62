"""Runs an audit, and says in short what it found."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rdfs.attacks.victim import try_out
from rdfs.auditing.attackers import attackers_of
from rdfs.auditing.checks import check_gradients, run_checks
from rdfs.auditing.curves import WORST, Curves
from rdfs.auditing.knowledge import Knowledge
from rdfs.auditing.settings import effort_of
from rdfs.compute.devices import (
    DeviceLike,
    describe_run,
    device_of,
    pick_device,
    seeded,
    with_gradients,
)
from rdfs.data import Dataset, Patches
from rdfs.disk.files import PathLike
from rdfs.disk.outputs import reserved
from rdfs.disk.steps import Steps
from rdfs.disk.tensor_files import fingerprint
from rdfs.errors import NoGradientError, require
from rdfs.evaluation import check_patch_size, summarise, unseen_test_patches
from rdfs.imaging.tasks import GIVEN
from rdfs.imaging.tiling import WHOLE
from rdfs.models import Detector, wrap
from rdfs.models.identity import identity_of
from rdfs.photos.verdict import CLASS_NAMES
from rdfs.progress import log, one_job
from rdfs.report.audit import AUDIT_FILES, check_audit_folder, write_audit
from rdfs.report.rows import Row, where
from rdfs.scoring import score
from rdfs.training.finishing import set_false_alarms
from rdfs.transferability import DIRECTIONS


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
    **settings: Any,
) -> dict[str, Any]:
    """Measure the share of patches that a detector still gets right, against the attacker's budget.

    Returns what results.json holds. With `out`, it also writes that and a report, and the same
    call continues one that was cut short.

    Args:
        original: the detector before its defence, if the attacker has it.
        sources: networks to transfer attacks from. The default is pretrained ones of the task.
        settings: fields of `Effort`, such as `patches=500`.
    """
    effort, target = effort_of(quick, settings), pick_device(device)
    require(data.patch_size != WHOLE, "an audit works on patches; set their size to 64 or 128")
    if out is not None:
        check_audit_folder(Path(out), data.files, force=force)
    data.require_parts("validation", "test")

    def own_copy(model: nn.Module) -> Detector:
        with with_gradients():
            each = copy.deepcopy(wrap(model, patch_size=data.patch_size))
        check_patch_size(each, data)
        return each.to(target).eval().requires_grad_(False)

    audited = own_copy(detector)
    test = unseen_test_patches([audited], data)
    with seeded(seed, target):
        set_false_alarms(audited, data.validation, effort.false_alarms)
    known = (own_copy(original) if original else None, [*map(own_copy, sources)])
    knowledge = Knowledge(audited, data, effort, seed, *known)
    if out is None:
        return write_audit(_measure(knowledge, test, None), None)
    given = [identity_of(each) for each in (audited, known[0], *known[1]) if each]
    run = fingerprint(given, original is None, data.fitting_fingerprint, test.images, effort, seed)
    with reserved(Path(out), AUDIT_FILES, run, force=force) as folder:
        return write_audit(_measure(knowledge, test, Steps(folder.state)), folder)


def _measure(knowledge: Knowledge, test: Patches, finished: Steps | None) -> dict[str, Any]:
    audited, data, effort = knowledge.detector, knowledge.data, knowledge.effort
    differentiable = _has_gradients(audited, test.images[:1])
    is_random = try_out(audited, test.images, gradients=False).is_random
    tables: dict[str, list[Row]] = {"curves": [], "checks": []}
    budgets = sorted(set(effort.budgets), reverse=True)
    for (direction, label), count in zip(
        DIRECTIONS.items(), (effort.patches, effort.framed), strict=True
    ):
        if count:
            curves = Curves(audited, test.of_class(label, count), budgets, is_random, finished)
            attackers = list(attackers_of(knowledge, label, differentiable=differentiable))
            for attacker in attackers:
                log.info("%s: %s", direction, attacker.name)
                curves.run(attacker, effort.steps)
            if label:
                tables["checks"] += run_checks(curves, attackers, effort)
            tables["checks"] += check_gradients(curves, attackers, effort, CLASS_NAMES[label])
            tables["curves"] += [{"direction": direction} | row for row in curves.rows()]

    task = data.task.manipulation.name
    about = {
        "task": GIVEN if task == "none" else task,
        "images": data.name,
        "keyed": audited.info.has_secret,
        "seed": knowledge.seed,
        **asdict(effort),
        **describe_run(device_of(audited)),
    }
    with seeded(knowledge.seed, device_of(audited)):
        clean = asdict(summarise(score(audited, test.images), test))
    return {
        "summary": _summary(about, clean, tables),
        "about": about,
        "clean": clean,
        **tables,
    }


def _has_gradients(detector: Detector, sample: torch.Tensor) -> bool:
    try:
        try_out(detector, sample, gradients=True)
    except NoGradientError:
        return False
    return True


def _summary(about: Row, clean: Row, tables: dict[str, list[Row]]) -> str:
    before, *rows = where(tables["curves"], direction="hide", attacker=WORST)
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
        + " but only ".join(parts)
    )
    text += ", a change that nobody can see." if lost and lost[0][0] >= 45 else "."
    if not all(row["passed"] for row in tables["checks"]):
        text += " A check for weak attacks failed, so the true figures may be lower."
    return text


def _percent(share: float) -> str:
    """With the digits that the tables have."""
    return f"{100 * share:.1f}".removesuffix(".0") + "%"
