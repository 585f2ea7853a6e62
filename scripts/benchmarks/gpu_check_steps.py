"""The steps of gpu_check.py. It starts this file once for each, and reads the rows it prints."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import attack_peers
import benchmark_training
import torch

import rdfs
from rdfs.core.errors import first_line
from rdfs.imaging.finding import find_images
from rdfs.imaging.tiling import evenly_spaced

Row = dict[str, Any]
ROW_MARK = "row: "
MAX_PHOTOS = 400
# Two runs that differ only in their rounding can end this far apart.
ACCURACY_NOISE = 0.03


@dataclass(frozen=True)
class Machine:
    photos: str
    device: torch.device
    quick: bool

    def data(self) -> rdfs.PatchDataset:
        files = find_images(self.photos, quiet=True)
        chosen = [files[index] for index in evenly_spaced(len(files), MAX_PHOTOS)]
        return rdfs.PatchDataset(chosen, "median", held_out_patches=2000)


def tests(machine: Machine) -> Iterator[Row]:
    workers = min(6, os.cpu_count() or 1)
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        options = ["-q", "-m", "device", "-n", str(workers), "-p", "no:cacheprovider"]
        process = subprocess.run(
            [sys.executable, "-m", "pytest", *options, "--tb=short", f"--junitxml={report}"],
            cwd=Path(__file__).resolve().parents[2],
            env=os.environ | {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // workers))},
            stdout=sys.stderr,
        )
        cases = list(ElementTree.parse(report).iter("testcase"))
    outcomes = [next((part.tag for part in case), "passed") for case in cases]
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).items())
    yield {"test": counts, "passed": process.returncode == 0}
    for case, outcome in zip(cases, outcomes, strict=True):
        if outcome in ("failure", "error"):
            yield {"test": case.get("name"), "passed": False}


def accuracy(machine: Machine) -> Iterator[Row]:
    """The CPU's runs go on in other processes meanwhile, as nothing is timed here."""
    names, cpu = list(rdfs.models.ARCHITECTURES), torch.device("cpu")
    threads = max(1, (os.cpu_count() or 1) // (len(names) + 1))
    context = multiprocessing.get_context("spawn")
    workers = min(len(names), os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, context, torch.set_num_threads, (threads,)) as pool:
        others = names if machine.device != cpu else []
        on_cpu = {name: pool.submit(_trained_accuracy, machine, name, cpu) for name in others}
        for name in names:

            def compare(name: str = name) -> Row:
                here = _trained_accuracy(machine, name, machine.device)
                there = on_cpu[name].result() if on_cpu else here
                figures = {"on the device": f"{here:.1%}", "on the CPU": f"{there:.1%}"}
                return figures | {"passed": here >= max(there - ACCURACY_NOISE, 0.6)}

            yield _row({"network": name}, compare)


def _trained_accuracy(machine: Machine, name: str, device: torch.device) -> float:
    data = machine.data()
    detector = rdfs.train(name, data, patches=6400 if machine.quick else 16_000, device=device)
    return rdfs.evaluate(detector, data).accuracy.value


def training(machine: Machine) -> Iterator[Row]:
    presets = ("compact",) if machine.quick else ("compact", "paper")
    return benchmark_training.compare_training(machine.data(), machine.device, 1.5, presets)


def heads(machine: Machine) -> Iterator[Row]:
    return benchmark_training.compare_heads(machine.data(), machine.device, 1.5)


def attacks(machine: Machine) -> Iterator[Row]:
    detector = rdfs.load("bsnet-median", device=machine.device)
    patches = machine.data().test
    patches = patches[(rdfs.score(detector, patches.images) > 0) & (patches.labels == 1)]
    images = patches.of_class(1, 8 if machine.quick else 500).images.to(machine.device)
    rdfs.attacks.create("pgd")(detector, images, 1)  # Loads the kernels.
    for name, attack in attack_peers.contenders(margin=0).items():
        # The black-box attack shows the model each patch many thousand times.
        some = images[: 1 if machine.quick else 8] if name == "blackbox" else images
        timing = partial(attack_peers.timed, attack, detector, some, len(some))
        yield _row({"attack": name}, timing)


def audit(machine: Machine) -> Iterator[Row]:
    data, detector, results = machine.data(), rdfs.load("median-hardened"), {}
    key = rdfs.Key.throwaway(0, 0)
    small: dict[str, Any] = {"cached_patches": 1000} if machine.quick else {}
    keyed = rdfs.protect(detector, data, key=key, k=50, device=machine.device, **small)
    small = (
        {"quick": True, "patches": 8, "framed": 0, "keys": 4, "photos": 2}
        if machine.quick
        else {"photos": 20}
    )
    seconds = benchmark_training.seconds(
        lambda: results.update(rdfs.audit(keyed, data, device=machine.device, **small)),
        machine.device,
    )
    about = results["about"]
    yield {
        "detector": "median-hardened under a key",
        "patches": about["patches"] + about["framed"],
        "steps": about["steps"],
        "keys": about["keys"],
        "seconds": round(seconds, 1),
        "checks failed": sum(not check["passed"] for check in results["checks"]),
    }


def _row(names: Row, measure: Callable[[], Row]) -> Row:
    """A failure costs only its own row."""
    try:
        return names | measure()
    except Exception as error:
        return names | {"passed": False, "error": first_line(error)}


@dataclass(frozen=True)
class Step:
    title: str
    seconds: int
    rows: Callable[[Machine], Iterator[Row]]


STEPS = {
    "tests": Step("Device tests", 110, tests),
    "accuracy": Step("Balanced accuracy after the same short training", 80, accuracy),
    "training": Step("Training, in patches a second", 60, training),
    "heads": Step("Heads for 50 keys", 30, heads),
    "attacks": Step("Attacks on BSnet, at margin 0", 90, attacks),
    "audit": Step("An audit", 100, audit),
}

if __name__ == "__main__":
    step, photos, device, size = sys.argv[1:]
    for row in STEPS[step].rows(Machine(photos, rdfs.pick_device(device), size == "quick")):
        print(ROW_MARK + json.dumps(row), flush=True)
