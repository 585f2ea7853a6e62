"""Other libraries' attacks as searches of ours, so that all get the same margin and verdict.

Each runs on a channels-last model, and is judged after rounding to 8 bits.
"""

import sys
import time
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any
from unittest.mock import Mock

from torch import Tensor, nn

import rdfs
from rdfs.attacks import ATTACKS, Attack, AttackResult, Problem, create
from rdfs.core.compute.inputs import with_gradient_of


@dataclass(frozen=True, kw_only=True)
class AdversarialLibrary(Attack):
    """The function `name` of `adv_lib.attacks`, called with `options`."""

    name: str
    options: dict[str, Any]

    def search(self, problem: Problem) -> None:
        # adv-lib imports this plotting package but needs it only for a callback.
        sys.modules.setdefault("visdom", Mock())
        from adv_lib import attacks

        victim = problem.victim
        shift = nn.functional.one_hot(problem.labels, victim.classes) * problem.needed[:, None]

        def model(images: Tensor) -> Tensor:
            if self.name == "fmn":  # DDN rounds by itself, and APGD has its radius.
                images = with_gradient_of(images, (255 * images).round() / 255)
            return victim.model(images) + (shift if len(images) == len(shift) else 0)

        attack = getattr(attacks, self.name)
        found = attack(model, problem.originals / 255, problem.labels, **self.options)
        problem.attempt(255 * found, problem.rows)


def ddn(steps: int, start: float, gamma: float) -> Attack:
    return AdversarialLibrary(name="ddn", options={"steps": steps, "init_norm": start, "γ": gamma})


def fmn(steps: int, alpha: float, gamma: float) -> Attack:
    options = {"norm": 2, "steps": steps, "α_init": alpha, "γ_init": gamma}
    return AdversarialLibrary(name="fmn", options=options)


def foolbox_cw(steps: int, step_size: float, constant: float) -> Attack:
    """`steps` are shared among five values of the constant."""
    settings = {"steps": steps // 5, "stepsize": step_size, "initial_const": constant}
    return create("foolbox:L2CarliniWagnerAttack", binary_search_steps=5, **settings)


def contenders(margin: float) -> dict[str, Attack]:
    """Our attacks, and the peers that are installed.

    Foolbox's sign attacks try growing sizes, and drop the samples they solve.
    """
    sizes = [level / 255 for level in (0.6, 1, 2, 4, 8, 16, 32)]

    def signs(name: str, **settings: float) -> Attack:
        return create(f"foolbox:{name}", margin=margin, epsilons=sizes, rounding=False, **settings)

    ours = {name: create(name, margin=margin) for name in ATTACKS}
    ours |= {name: create(name, margin=margin, grid=0.0007) for name in ("ifgsm", "mifgsm")}
    ours["pgd"] = create("pgd", margin=margin, searches=1)
    peers: dict[str, Attack] = {}
    if find_spec("adv_lib"):
        peers["adv-lib-ddn"] = replace(ddn(300, 0.02, 0.05), margin=margin)
    if find_spec("foolbox"):
        peers |= {
            "foolbox-cw": replace(foolbox_cw(1000, 0.002, 0.001), margin=margin),
            "foolbox-ifgsm": signs("LinfBasicIterativeAttack", steps=10),
            "foolbox-mifgsm": signs(
                "LinfMomentumIterativeFastGradientMethod", steps=10, momentum=0.2
            ),
            "foolbox-pgd": signs("LinfPGD", steps=40, rel_stepsize=1 / 6),
        }
    return ours | peers


def timed(attack: Attack, detector: rdfs.Detector, images: Tensor, batch: int) -> dict[str, Any]:
    """An attack on manipulated patches. Reading its success waits for the device."""
    start = time.perf_counter()
    result = AttackResult.join([attack(detector, some, 1) for some in images.split(batch)])
    return {
        "patches": len(result),
        "success": f"{result.success_rate:.1%}",
        "PSNR": f"{result.median_psnr:.2f}",
        "seconds": round(time.perf_counter() - start, 2),
    }
