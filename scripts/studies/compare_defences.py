"""Gives the pretrained median BSnet each defence, and audits them all at equal false alarms.

    python scripts/studies/compare_defences.py PHOTOS --out out/defences

A rerun continues. The sizes suit a CPU; on a GPU, pass --trained 1500000 --patches 500 --steps 50.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import rdfs
from rdfs.metrics.rates import Rate
from rdfs.report.rows import where

BUDGETS = (60, 55, 50, 45)


def makers(data: rdfs.PatchDataset, trained: int) -> dict[str, Callable[[], rdfs.Detector]]:
    base, key = rdfs.load("bsnet-median"), rdfs.Key.throwaway(0, 0)
    other, spam = rdfs.load("tracenet-median"), rdfs.load("spam-median")
    protect = partial(rdfs.protect, base, data, key=key, cached_patches=20_000)
    defend = partial(rdfs.defend, base, data)
    train_on = partial(defend, patches=trained, epoch=trained)
    return {
        "none": lambda: base,
        "rdfs-30": partial(protect, k=30),
        "rdfs-10": partial(protect, k=10),
        "rdfs-5-votes-of-10": partial(protect, k=10, votes=5),
        **{
            name: partial(train_on, name)
            for name in (
                "jpeg-aware",
                "resize-aware",
                "resize-input",
                "guard",
                "adversarial-training",
            )
        },
        "one-and-a-half": partial(defend, "one-and-a-half", patches=1500),
        "ensemble-tracenet": partial(defend, "ensemble", others=[other], rule="any"),
        "ensemble-spam": partial(defend, "ensemble", others=[spam], rule="any"),
        "switching-tracenet": partial(defend, "switching", others=[other], key=key),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--trained", type=int, default=32_000, help="patches to train on")
    parser.add_argument("--patches", type=int, default=100, help="patches to attack")
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    data = rdfs.PatchDataset(options.photos, "median")
    files = {}
    for name, make in makers(data, options.trained).items():
        files[name] = options.out / f"{name}.safetensors"
        if not files[name].exists():
            make().save(files[name])

    print("defence", "false alarms", "no attack", *(f"{b} dB" for b in BUDGETS), "checks", sep="\t")
    effort: dict = {"patches": options.patches, "steps": options.steps, "framed": 0, "probed": 0}
    effort["level"] = "patch"
    for name, path in files.items():
        report = options.out / name / "results.json"
        if not report.exists():
            sources = [rdfs.load("median-hardened")]
            rdfs.audit(
                rdfs.load(path),
                data,
                out=report.parent,
                quick=True,
                force=True,
                sources=sources,
                budgets=BUDGETS,
                **effort,
            )
        results = json.loads(report.read_bytes())
        curve = [row["right"] for row in where(results["curves"], attacker="worst case")][1:]
        rates = (results["clean"]["false_alarms"], results["clean"]["detection"], *curve)
        checks = "passed" if all(row["passed"] for row in results["checks"]) else "failed"
        print(name, *(Rate(**fields) for fields in rates), checks, sep="\t", flush=True)


if __name__ == "__main__":
    main()
