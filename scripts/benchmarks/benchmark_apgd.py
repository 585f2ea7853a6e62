"""The audit's white-box attack beside adversarial-library's 100-step APGD, within one budget.

    pip install --no-deps adv-lib
    python scripts/benchmarks/benchmark_apgd.py PHOTOS

Both are judged as 8-bit files that keep the budget.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import Mock

import torch
from benchmark_attacks import patch_case
from torch import Tensor

import rdfs
from rdfs.attacks.budget import Budget
from rdfs.auditing.attackers import until_fooled
from rdfs.auditing.settings import AuditSettings
from rdfs.cli import keep_freed_memory

PATCHES = 64


def main(photos: Path) -> None:
    # adv-lib imports this plotting package but needs it only for a callback.
    sys.modules.setdefault("visdom", Mock())
    from adv_lib.attacks import apgd

    case = patch_case("median-hardened", photos, rdfs.pick_device(), PATCHES)
    model, images, steps = case.model.requires_grad_(False), case.images, AuditSettings.steps

    def theirs(budget: Budget, norm: float, radius: float) -> Tensor:
        labels = case.labels.to(images.device)
        # Its best iterate, and not its first success, which rounding would often undo.
        options = {"loss_function": "ce", "best_loss": True}
        found = apgd(model, images / 255, labels, radius / 255, norm, **options)
        return (images + budget.fit(255 * found - images)).byte()

    def show(name: str, attack: Callable[..., Tensor], *arguments: object) -> None:
        start = time.perf_counter()
        fooled = int((rdfs.score(model, attack(*arguments)) <= 0).sum())
        print(f"{name}: {fooled} of {len(images)} fooled in {time.perf_counter() - start:.1f} s")

    for psnr in (55, 50, 45):
        budget = Budget.of(psnr, None, images[0].numel())
        show(f"{psnr} dB, adv-lib", theirs, budget, 2, budget.squared_error**0.5)
        show(f"{psnr} dB, the audit", until_fooled, model, images, 1, psnr, steps)
    show("one level, adv-lib", theirs, Budget.of(None, 1, images[0].numel()), torch.inf, 1)
    for name in ("apgd", "integer"):
        attack = rdfs.attacks.create(name, linf=1, steps=steps, stop_early=True)
        show(f"one level, {name}", lambda attack: attack(model, images, 1).images, attack)


if __name__ == "__main__":
    keep_freed_memory()
    main(Path(sys.argv[1]))
