"""Signs of masked gradients or of a weak attack (Athalye, Carlini and Wagner, 2018)."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from rdfs.attacks import create
from rdfs.attacks.victim import Victim, try_out
from rdfs.auditing.attackers import KEY_HOLDER, POST_PROCESSING, TRANSFER, WHITE_BOX, Attacker
from rdfs.auditing.curves import Curves
from rdfs.auditing.settings import AuditSettings
from rdfs.core.compute.devices import device_of, exact_evaluation, with_gradients
from rdfs.imaging.tiling import evenly_spaced
from rdfs.report.rows import Row

_PIXELS = 16
# A larger image has only a sample of its pixels probed: what so many values in all allow.
_ALL_PROBED_UP_TO, _PROBED_VALUES = 128 * 128, 2**27

# A difference of at most this share of the patches, or of one patch, is put down to chance.
TOLERANCE = 0.03
CHECKED_PSNR = 50
_GRADIENTS_CHECKED = 16
# Where an attack ends, it has used up what even a true gradient had to offer.
_AGREEMENT_AT_START, _AGREEMENT_AT_END = 0.5, 0.1


def run_checks(
    curves: Curves, attackers: Sequence[Attacker], settings: AuditSettings
) -> Iterator[Row]:
    """What the extra attacks achieve joins the curves, so the worst case includes it."""
    psnr = _checked_budget(curves)
    allowed = max(1, TOLERANCE * len(curves.patches))
    if curves.is_random:
        yield _failed("the detector gives the same patch the same score")
    if direct := _white_box(curves):
        for name in (TRANSFER, POST_PROCESSING):
            gap, at = max((_lead(direct[b], curves.withstood[name][b]), b) for b in curves.budgets)
            yield check_row(f"{name} does not beat the white-box attack", gap, at, allowed)
        pairs = combinations(curves.budgets, 2)
        gap, at = max(((_lead(direct[b], direct[a]), b) for a, b in pairs), default=(0, psnr))
        yield check_row("the white-box curve does not rise with the budget", gap, at, allowed)
    else:
        yield _failed("the detector has gradients")

    if settings.probed and not curves.is_random:
        survivors = direct[psnr] if direct else curves.worst(psnr)
        fooled = _black_box(curves, survivors, psnr, settings.probed)
        if fooled.any() and not curves.detector.info.has_secret:
            name = "black-box sample"
            curves.methods[name] = "probes a few of the surviving patches pixel by pixel"
            curves.withstood[name] = {psnr: curves.clean & ~fooled}
        yield check_row("the black-box attack fools no survivor", int(fooled.sum()), psnr, 0)

    informed = [
        attacker for attacker in attackers if attacker.scorer and attacker.name != KEY_HOLDER
    ]
    if settings.longer:
        before = curves.worst(psnr)
        strongest = min(
            informed, key=lambda attacker: curves.withstood[attacker.name][psnr].sum().item()
        )
        after = curves.survivors(strongest, psnr, settings.longer * settings.steps, before)
        curves.withstood[strongest.name][psnr] &= after | ~before
        yield check_row(
            f"{settings.longer} times the steps gain little", _lead(before, after), psnr, allowed
        )


def check_gradients(
    curves: Curves, attackers: Sequence[Attacker], settings: AuditSettings, kind: str
) -> Iterator[Row]:
    """Whether the patches that withstood the white-box attack did so by misleading it."""
    if not (direct := _white_box(curves)) or curves.is_random:
        return
    psnr = _checked_budget(curves)
    rows = direct[psnr].nonzero()[:, 0]
    survivors = curves.patches[rows[evenly_spaced(len(rows), _GRADIENTS_CHECKED)]]
    misled = torch.zeros(len(survivors), dtype=torch.bool)
    if len(survivors):
        victim = try_out(curves.judge, survivors.images, gradients=False)
        misled = agreement(victim, survivors.images, survivors.labels) < _AGREEMENT_AT_START
        (attacker,) = (known for known in attackers if known.name in (KEY_HOLDER, WHITE_BOX))
        for files in attacker.files(survivors.images, psnr, settings.steps)[:1]:
            misled |= agreement(victim, files, survivors.labels) < _AGREEMENT_AT_END
    # The sample stands for all the survivors.
    count = round(misled.sum().item() * len(rows) / max(len(survivors), 1))
    allowed = max(len(rows) / 4, TOLERANCE * len(curves.patches))
    yield check_row(f"the gradients of {kind} survivors are true", count, psnr, allowed)


def _white_box(curves: Curves) -> dict[float, Tensor] | None:
    return curves.withstood.get(KEY_HOLDER) or curves.withstood.get(WHITE_BOX)


def _checked_budget(curves: Curves) -> float:
    return min(curves.budgets, key=lambda budget: abs(budget - CHECKED_PSNR))


def _black_box(curves: Curves, survivors: Tensor, psnr: float, limit: int) -> Tensor:
    """Marks those of a few survivors that one round of probing every pixel fools."""
    rows = survivors.nonzero()[:, 0]
    rows = rows[evenly_spaced(len(rows), limit)]
    some, fooled = curves.patches[rows], torch.zeros_like(survivors)
    values = some.images.shape[1:].numel()
    limits = {"queries": _PROBED_VALUES // values} if values > _ALL_PROBED_UP_TO else {}
    attack = create("blackbox", psnr=psnr, rounds=1, largest_share=1.0, **limits)
    fooled[rows] = attack(curves.judge, some.images, some.labels).success
    return fooled


def _lead(more: Tensor, fewer: Tensor) -> int:
    return max(0, int(more.sum() - fewer.sum()))


def check_row(check: str, patches: int, psnr: float, allowed: float) -> Row:
    return {"check": check, "passed": patches <= allowed, "psnr": psnr, "patches": patches}


def _failed(check: str) -> Row:
    return {"check": check, "passed": False, "psnr": None, "patches": None}


def agreement(victim: Victim, images: Tensor, labels: Tensor) -> Tensor:
    """For each image, the cosine between the gradient and central differences of one level.

    They are compared at the steepest pixels and at random ones. True gradients give well over 0.5,
    and false ones about 0.
    """
    device, cosines = device_of(victim.model), []
    generator = torch.Generator().manual_seed(0)
    images, sides = images.to(device).float(), victim.sides(labels.to(device), None)
    with with_gradients(), exact_evaluation(victim.model):
        gradients = victim.gradient(images, sides)[1].flatten(1)
    for image, goal, gradient in zip(images, sides, gradients, strict=True):
        anywhere = torch.randperm(image.numel(), generator=generator)[:_PIXELS].to(device)
        pixels = torch.cat([gradient.abs().topk(_PIXELS).indices, anywhere])[:, None]
        margins = []
        for move in (-1, 1):
            trials = image.flatten().repeat(len(pixels), 1)
            trials.scatter_(1, pixels, (trials.gather(1, pixels) + move).clamp(0, 255))
            with exact_evaluation(victim.model):
                trials = trials.view(-1, *image.shape)
                margins.append(victim.margins(trials, goal.expand(len(trials), -1)))
        predicted, real = gradient[pixels[:, 0]].cpu(), (margins[1] - margins[0]).cpu()
        cosines.append(
            functional.cosine_similarity(predicted.double(), real.double(), dim=0, eps=1e-100)
        )
    return torch.stack(cosines).nan_to_num()
