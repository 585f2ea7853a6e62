"""Audits the verdict that `rdfs detect` gives on whole photos."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rdfs.attacks.budget import Budget
from rdfs.auditing.attackers import POST_PROCESSING, TRANSFER, WHITE_BOX, Attacker
from rdfs.auditing.checks import CHECKED_PSNR, TOLERANCE, check_row
from rdfs.auditing.settings import AuditSettings
from rdfs.core.classes import CLASS_NAMES, PRISTINE
from rdfs.core.compute.devices import device_of, seeded
from rdfs.core.disk.result_cache import ResultCache
from rdfs.core.progress import progress
from rdfs.data import Patches
from rdfs.imaging.image_list import as_stack
from rdfs.metrics.rates import rate
from rdfs.models.photo.base import PhotoDetector
from rdfs.report.rows import Row

# What a manipulated photo can come to, from the defender's best to his worst.
CAUGHT, UNDECIDED, CLEARED = range(3)
_OUTCOMES = {"manipulated": CAUGHT, "undecided": UNDECIDED, "pristine": CLEARED}
_NOBODY = -1


@dataclass
class PhotoAudit:
    """Each photo meets the attackers from the largest budget down, until it withstands them all."""

    judge: PhotoDetector
    attackers: Sequence[Attacker]
    settings: AuditSettings
    finished: ResultCache | None

    @property
    def budgets(self) -> list[float]:
        return sorted(set(self.settings.budgets))

    def run(self, photos: Patches) -> tuple[Row, list[Row]]:
        """The figures for photos, and the checks on them."""
        pristine = photos.of_class(PRISTINE, 2 * self.settings.photos)
        verdicts = np.array([*map(self._verdict, progress(pristine.images, "judging", "photo"))])
        chosen = self._affordable(photos)
        outcomes = torch.stack(
            [
                self._kept(digest, self._cropped(photo))
                for digest, photo in zip(
                    chosen.images.hashes, progress(chosen.images, "attacking", "photo"), strict=True
                )
            ]
        ).numpy()
        curve = [
            self._row(psnr, outcomes[:, at], chosen.scenes)
            for at, psnr in reversed([*enumerate([*self.budgets, None])])
        ]
        figures = {
            "false_alarms": asdict(rate(verdicts == "manipulated", pristine.scenes)),
            "pristine_cleared": asdict(rate(verdicts == CLASS_NAMES[PRISTINE], pristine.scenes)),
            "curve": curve,
        }
        return figures, self._checks(outcomes)

    def _affordable(self, photos: Patches) -> Patches:
        manipulated = photos.labels != PRISTINE
        areas = [self._cropped(x)[0, 0].numel() for x in photos.spread(manipulated, 3).images]
        room = max(1, int(self.settings.megapixels * 10**6 / np.mean(areas)))
        return photos.spread(manipulated, min(self.settings.photos, room))

    def _cropped(self, photo: Tensor) -> Tensor:
        """Along JPEG's grid, which a detector may read."""
        side = self.settings.photo_side if self.judge.pools_patches else None
        if not side:
            return photo
        top, left = (max(0, (length - side) // 32 * 16) for length in photo.shape[2:])
        return photo[..., top : top + side, left : left + side].contiguous()

    def _kept(self, digest: str, photo: Tensor) -> Tensor:
        if not self.finished:
            return self._outcomes(photo)
        path, compute = self.finished.path("photo", digest), partial(self._outcomes, photo)
        return self.finished.tensors(path, "", lambda: {"": compute()})[""]

    def _outcomes(self, photo: Tensor) -> Tensor:
        """For each budget and then for none: the outcome, who reached it, and if only by longer."""
        before = _OUTCOMES[self._verdict(photo)]
        rows = [[before, _NOBODY, False] for _ in range(len(self.budgets) + 1)]
        checked = min(self.budgets, key=lambda psnr: abs(psnr - CHECKED_PSNR))
        for at, psnr in enumerate(self.budgets):
            for number, attacker in enumerate(self.attackers):
                if rows[at][0] < CLEARED:
                    outcome = self._best_try(attacker, photo, psnr, self.settings.steps)
                    rows[at] = [outcome, number, False] if outcome > rows[at][0] else rows[at]
            if rows[at][0] == CAUGHT and self.settings.longer and psnr == checked:
                steps = self.settings.longer * self.settings.steps
                if outcome := self._best_try(self.attackers[0], photo, psnr, steps):
                    rows[at] = [outcome, 0, True]
            if rows[at][0] == before and (psnr >= checked or not self.settings.longer):
                break
        # What a smaller budget achieves, a larger one does too.
        for at in reversed(range(len(self.budgets))):
            rows[at] = rows[at + 1] if rows[at + 1][0] > rows[at][0] else rows[at]
        return torch.tensor(rows)

    def _best_try(self, attacker: Attacker, photo: Tensor, psnr: float, steps: int) -> int:
        budget = Budget.of(psnr, None, photo.numel())
        files = attacker.files(photo, psnr, steps)
        allowed = (file for file in files if budget.allows(file.float() - photo))
        return max((_OUTCOMES[self._verdict(file)] for file in allowed), default=CAUGHT)

    def _verdict(self, photo: Tensor) -> str:
        with seeded(0, device_of(self.judge)):
            return self.judge.examine(as_stack(photo)[0]).detection.verdict

    def _row(self, psnr: float | None, outcomes: np.ndarray, scenes: np.ndarray) -> Row:
        outcome, by, _ = outcomes.T
        return {
            "psnr": psnr,
            "caught": asdict(rate(outcome == CAUGHT, scenes)),
            "not_flagged": asdict(rate(outcome != CAUGHT, scenes)),
            "cleared": asdict(rate(outcome == CLEARED, scenes)),
            "lost_to": dict(Counter(self.attackers[n].name for n in by if n != _NOBODY)),
        }

    def _checks(self, outcomes: np.ndarray) -> list[Row]:
        allowed, checks = max(1, TOLERANCE * len(outcomes)), []

        def check(name: str, against: np.ndarray) -> None:
            counts = against[:, :-1].sum(axis=0)
            row = check_row(name, int(counts.max()), self.budgets[counts.argmax()], allowed)
            checks.append(row)

        if self.attackers[0].name == WHITE_BOX:
            weak = [
                n for n, a in enumerate(self.attackers) if a.name in (TRANSFER, POST_PROCESSING)
            ]
            name = "on photos, no blind attack beats the white-box one"
            check(name, np.isin(outcomes[..., 1], weak))
        if longer := self.settings.longer:
            check(f"on photos, {longer} times the steps gain little", outcomes[..., 2])
        return checks
