"""Runs the attackers at every budget, and keeps which patches withstood each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.auditing.attackers import KEY_HOLDER, Attacker
from rdfs.core.compute.devices import device_of, seeded
from rdfs.core.disk.result_cache import ResultCache
from rdfs.core.progress import progress
from rdfs.data import Patches
from rdfs.metrics.classification import is_right
from rdfs.metrics.rates import rate
from rdfs.models import Detector
from rdfs.models.scoring import score
from rdfs.report.rows import Row

WORST = "worst case"
_RANDOM_SCORES = 15


@dataclass
class Curves:
    """Which patches of one class withstand each attacker at each budget.

    An attacker may also leave a patch as it is, so one that is wrong when clean never counts. A
    random detector is right where most of its answers are.

    Attributes:
        patches: their labels are 0 for the reference class, and 1 for the others.
        judge: the detector as a model of those two classes.
        withstood: by attacker and PSNR, a mask of the patches that the detector still gets right.
    """

    detector: Detector
    judge: nn.Module
    reference: int
    patches: Patches
    budgets: list[float]
    is_random: bool
    finished: ResultCache | None = None
    withstood: dict[str, dict[float, Tensor]] = field(default_factory=dict)

    methods: dict[str, str] = field(default_factory=dict)  # What each attacker does.

    def __post_init__(self) -> None:
        self.methods[WORST] = "takes, for each patch, whichever attack works within the budget"
        self.clean = self._right(self.patches.images, self.patches)

    def _right(self, images: Tensor, patches: Patches) -> Tensor:
        with seeded(0, device_of(self.detector)):
            repeats = range(_RANDOM_SCORES if self.is_random else 1)
            scores = torch.stack([score(self.judge, images) for _ in repeats])
        return is_right(scores.median(dim=0).values, patches.labels)

    def run(self, attacker: Attacker, steps: int) -> None:
        self.methods[attacker.name] = attacker.method
        self.withstood[attacker.name] = {
            psnr: self.survivors(attacker, psnr, steps, self.clean)
            for psnr in progress(self.budgets, attacker.name, "budget")
        }

    def survivors(self, attacker: Attacker, psnr: float, steps: int, among: Tensor) -> Tensor:
        if not self.finished:
            return self._attack(attacker, psnr, steps, among)
        path = self.finished.path(
            "survivors", attacker.name, psnr, steps, among, self.patches.labels, self.reference
        )
        compute = partial(self._attack, attacker, psnr, steps, among)
        return self.finished.tensors(path, "", lambda: {"": compute()})[""]

    def _attack(self, attacker: Attacker, psnr: float, steps: int, among: Tensor) -> Tensor:
        right, some = among.clone(), self.patches[among]
        for files in attacker.files(some.images, psnr, steps) if len(some) else ():
            right[among] &= self._right(files, some)
        return right

    def worst(self, psnr: float) -> Tensor:
        """Who withstood every attacker without the key, at this budget and all smaller ones."""
        outcomes = [
            right
            for name, curve in self.withstood.items()
            for budget, right in curve.items()
            if name != KEY_HOLDER and budget >= psnr
        ]
        return torch.stack([self.clean, *outcomes]).all(dim=0)


def curve_rows(parts: Sequence[Curves]) -> list[Row]:
    """The rates over the patches of all these. Where an attacker did not try, they withstood."""
    curves: dict[str, dict[float, list[Tensor]]] = defaultdict(dict)
    for name, curve in (item for part in parts for item in part.withstood.items()):
        for psnr in curve:
            curves[name][psnr] = [p.withstood.get(name, {}).get(psnr, p.clean) for p in parts]
    curves[WORST] = {psnr: [part.worst(psnr) for part in parts] for psnr in parts[0].budgets}
    scenes = np.concatenate([part.patches.scenes for part in parts])
    return [
        {"attacker": name, "psnr": psnr, "right": asdict(rate(torch.cat(right), scenes))}
        for name, curve in curves.items()
        for psnr, right in [(None, [part.clean for part in parts]), *curve.items()]
    ]
