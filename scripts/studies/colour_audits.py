"""Audits the detectors of colour_study.toml, unprotected and under a key at each K.

python scripts/studies/colour_audits.py PHOTOS STUDY_OUT
"""

import argparse
from pathlib import Path
from typing import Any

import rdfs
from rdfs.metrics.rates import Rate
from rdfs.report.rows import where

HEADS: dict[str, Any] = {"cached_patches": 2000, "patches": 40_000, "hidden": (64,)}
AUDIT: dict[str, Any] = {
    "level": "patch",
    "budgets": (60, 55),
    "steps": 10,
    "keys": 16,
    "framed": 0,
    "probed": 0,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path)
parser.add_argument("study", type=Path)
parser.add_argument("--k", type=int, nargs="+", default=[100, 10])
parser.add_argument("--patches", type=int, default=32)
parser.add_argument("--only", default="", help="the start of a detector's label")
arguments = parser.parse_args()

data = rdfs.PatchDataset(
    arguments.photos, "median:3", colour=True, patch_size=96, split=(60, 10, 30)
)
files = sorted((arguments.study / "detectors").glob("*.safetensors"))
detectors = {path.stem.rpartition("-")[0]: rdfs.load(path, device=None) for path in files}
print("| detector | K | false alarms | no attack | 60 dB | 55 dB | failed checks |")
for label in (label for label in detectors if label.startswith(arguments.only)):
    original = detectors[label]
    source = detectors["resnet18" if label == "tracenet" else "tracenet"]
    for k in (None, *arguments.k):
        audited = original
        if k:
            audited = rdfs.protect(original, data, key=rdfs.Key.throwaway(0, 0), k=k, **HEADS)
        known: dict[str, Any] = {"original": original if k else None, "sources": [source]}
        results = rdfs.audit(audited, data, quick=True, patches=arguments.patches, **known, **AUDIT)
        _, *attacked = where(results["curves"], attacker="worst case")
        clean = [results["clean"][name] for name in ("false_alarms", "detection")]
        rates = [str(Rate(**rate)) for rate in (*clean, *(row["right"] for row in attacked))]
        failed = "; ".join(row["check"] for row in where(results["checks"], passed=False))
        print(f"| {label} | {k or 'no key'} | {' | '.join(rates)} | {failed} |", flush=True)
