"""Signs that a detector looks robust only because its gradients mislead, or the attack is weak."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import torch
from torch import Tensor

from rdfs.attacks import create
from rdfs.attacks.victim import try_out
from rdfs.auditing.attackers import KEY_HOLDER, POST_PROCESSING, TRANSFER, WHITE_BOX, Attacker
from rdfs.auditing.curves import Curves
from rdfs.auditing.gradients import agreement
from rdfs.auditing.settings import Effort
from rdfs.imaging.tiling import spread
from rdfs.report.rows import Row

# A difference of at most this share of the patches, or of one patch, is put down to chance.
_TOLERANCE = 0.03
_CHECKED_PSNR = 50
_GRADIENTS_CHECKED = 16
# Where an attack ends, it has used up what even a true gradient had to offer.
_AGREEMENT_AT_START, _AGREEMENT_AT_END = 0.5, 0.1


def run_checks(curves: Curves, attackers: Sequence[Attacker], effort: Effort) -> Iterator[Row]:
    """What the extra attacks achieve joins the curves, so the worst case includes it."""
    psnr = _checked_budget(curves)
    allowed = max(1, _TOLERANCE * len(curves.patches))
    if curves.is_random:
        yield _failed("the detector gives the same patch the same score")
    if direct := _white_box(curves):
        for name in (TRANSFER, POST_PROCESSING):
            gap, at = max((_lead(direct[b], curves.withstood[name][b]), b) for b in curves.budgets)
            yield _row(f"{name} does not beat the white-box attack", gap, at, allowed)
        pairs = combinations(curves.budgets, 2)
        gap, at = max(((_lead(direct[b], direct[a]), b) for a, b in pairs), default=(0, psnr))
        yield _row("the white-box curve does not rise with the budget", gap, at, allowed)
    else:
        yield _failed("the detector has gradients")

    if effort.probed and not curves.is_random:
        survivors = direct[psnr] if direct else curves.worst(psnr)
        fooled = _black_box(curves, survivors, psnr, effort.probed)
        if fooled.any() and not curves.detector.info.has_secret:
            curves.withstood["black-box sample"] = {psnr: curves.clean & ~fooled}
        yield _row("the black-box attack fools no survivor", int(fooled.sum()), psnr, 0)

    informed = [each for each in attackers if each.follows_gradients and each.name != KEY_HOLDER]
    if effort.longer:
        before = curves.worst(psnr)
        strongest = min(informed, key=lambda each: curves.withstood[each.name][psnr].sum().item())
        after = curves.survivors(strongest, psnr, effort.longer * effort.steps, before)
        curves.withstood[strongest.name][psnr] &= after | ~before
        yield _row(
            f"{effort.longer} times the steps gain little", _lead(before, after), psnr, allowed
        )


def check_gradients(
    curves: Curves, attackers: Sequence[Attacker], effort: Effort, kind: str
) -> Iterator[Row]:
    """Whether the patches that withstood the white-box attack did so by misleading it."""
    if not (direct := _white_box(curves)) or curves.is_random:
        return
    psnr = _checked_budget(curves)
    rows = direct[psnr].nonzero()[:, 0]
    survivors = curves.patches[rows[spread(len(rows), _GRADIENTS_CHECKED)]]
    misled = torch.zeros(len(survivors), dtype=torch.bool)
    if len(survivors):
        victim = try_out(curves.detector, survivors.images, gradients=False)
        misled = agreement(victim, survivors.images, survivors.labels) < _AGREEMENT_AT_START
        (attacker,) = (each for each in attackers if each.name in (KEY_HOLDER, WHITE_BOX))
        for files in attacker.files(survivors.images, psnr, effort.steps)[:1]:
            misled |= agreement(victim, files, survivors.labels) < _AGREEMENT_AT_END
    # The sample stands for all the survivors.
    count = round(misled.sum().item() * len(rows) / max(len(survivors), 1))
    allowed = max(len(rows) / 4, _TOLERANCE * len(curves.patches))
    yield _row(f"the gradients of {kind} survivors are true", count, psnr, allowed)


def _white_box(curves: Curves) -> dict[float, Tensor] | None:
    return curves.withstood.get(KEY_HOLDER) or curves.withstood.get(WHITE_BOX)


def _checked_budget(curves: Curves) -> float:
    return min(curves.budgets, key=lambda budget: abs(budget - _CHECKED_PSNR))


def _black_box(curves: Curves, survivors: Tensor, psnr: float, most: int) -> Tensor:
    """Marks those of a few survivors that one round of probing every pixel fools."""
    rows = survivors.nonzero()[:, 0]
    rows = rows[spread(len(rows), most)]
    some, fooled = curves.patches[rows], torch.zeros_like(survivors)
    attack = create("blackbox", psnr=psnr, rounds=1, largest_share=1.0)
    fooled[rows] = attack(curves.detector, some.images, some.labels).success
    return fooled


def _lead(more: Tensor, fewer: Tensor) -> int:
    return max(0, int(more.sum() - fewer.sum()))


def _row(check: str, patches: int, psnr: float, allowed: float) -> Row:
    return {"check": check, "passed": patches <= allowed, "psnr": psnr, "patches": patches}


def _failed(check: str) -> Row:
    return {"check": check, "passed": False, "psnr": None, "patches": None}
