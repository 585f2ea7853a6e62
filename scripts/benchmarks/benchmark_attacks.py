"""Runs rdfs's attacks beside Foolbox's and adversarial-library's, on the same patches.

    pip install foolbox && pip install --no-deps adv-lib
    python scripts/benchmarks/benchmark_attacks.py PHOTOS

Every result is judged after rounding to 8 bits. The peers get the margin as a shifted logit, and
straight-through rounding or their own quantisation.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from typing import Any
from unittest.mock import Mock

import torch
from torch import Tensor

import rdfs
from rdfs.attacks import ATTACKS, Attack, AttackResult, Problem, create
from rdfs.core.compute.devices import describe
from rdfs.data.datasets import TEST_ONLY, dataset_like
from rdfs.evaluation.accuracy import unseen_test_patches


@dataclass(frozen=True, kw_only=True)
class QuantisedDDN(Attack):
    steps: int = 1000

    def search(self, problem: Problem) -> None:
        # adv-lib imports this plotting package but needs it only for a callback.
        sys.modules.setdefault("visdom", Mock())
        from adv_lib.attacks import ddn

        shift = torch.nn.functional.one_hot(problem.labels, 2) * problem.needed[:, None]
        found = ddn(
            lambda images: problem.victim.model(images) + shift,
            problem.originals / 255,
            problem.labels,
            steps=self.steps,
            # Near the answer. From its default of 1, it ends tens of dB short on resizing.
            init_norm=0.02,
        )
        problem.attempt(255 * found, problem.rows)


def contenders(margin: float) -> dict[str, Attack]:
    """Our attacks, and the peers that are installed.

    Foolbox's sign attacks try growing sizes, and drop the samples they solve.
    """
    sizes = [level / 255 for level in (0.6, 1, 2, 4, 8, 16, 32)]
    # Foolbox's default Adam step, 0.01, is more than a grey level.
    foolbox_cw = {"binary_search_steps": 5, "steps": 200, "stepsize": 0.002, "initial_const": 0.001}

    def signs(name: str, **settings: float) -> Attack:
        return create(f"foolbox:{name}", margin=margin, epsilons=sizes, rounding=False, **settings)

    ours = {name: create(name, margin=margin) for name in ATTACKS}
    ours |= {name: create(name, margin=margin, grid=0.0007) for name in ("ifgsm", "mifgsm")}
    ours["pgd"] = create("pgd", margin=margin, searches=1)
    peers: dict[str, Attack] = {}
    if find_spec("adv_lib"):
        peers["adv-lib-ddn"] = QuantisedDDN(margin=margin)
    if find_spec("foolbox"):
        peers |= {
            "foolbox-cw": create("foolbox:L2CarliniWagnerAttack", margin=margin, **foolbox_cw),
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


def jsma_memory(photos: str) -> None:
    """Every step takes the same memory, so a few steps on an untrained network show the peak."""
    import resource

    data = rdfs.PatchDataset(
        photos, "median", patch_size=128, split=(0, 0, 1), held_out_patches=2000
    )
    images, detector = data.test.images[:500], rdfs.models.create("bsnet", patch_size=128)
    attack = create("jsma", margin=1000, steps=5, largest_theta=0.004)
    attack(detector, images, rdfs.score(detector, images) > 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux reports KiB.
    print(f"JSMA on {len(images)} patches of 128×128: the process peaked at {peak:.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos")
    without_peer = ("fgsm", "jsma", "lbfgs", "pixel", "blackbox")
    compared = [name for name in contenders(0) if name not in without_peer]
    parser.add_argument("--tasks", nargs="+", default=["median", "resize", "awgn"])
    parser.add_argument("--margins", nargs="+", type=float, default=[0, 10])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32, 500])
    parser.add_argument("--attacks", nargs="+", choices=contenders(0), default=compared)
    parser.add_argument("--singles", type=int, default=4, help="patches attacked at batch 1")
    parser.add_argument("--memory", action="store_true", help="measure only JSMA's memory")
    parser.add_argument("--device")
    options = parser.parse_args()
    if options.memory:
        return jsma_memory(options.photos)
    device = rdfs.pick_device(options.device)
    print(describe(device), "torch", torch.__version__)
    print("task\tmargin\tbatch\tattack\tcounted\tsuccess\tPSNR\tseconds")
    for task in options.tasks:
        detector = rdfs.load(f"bsnet-{task}", device=device)
        data = dataset_like(detector.info, options.photos, **TEST_ONLY)
        test = unseen_test_patches([detector], data, quiet=True)
        test = test[(rdfs.score(detector, test.images) > 0) & (test.labels == 1)]
        for margin, batch in product(options.margins, options.batches):
            images = test.of_class(1, max(batch, options.singles)).images.to(device)
            create("pgd")(detector, images[:1], 1)
            for name in options.attacks:
                figures = timed(contenders(margin)[name], detector, images, batch).values()
                print(task, margin, batch, name, *figures, sep="\t", flush=True)


if __name__ == "__main__":
    main()
