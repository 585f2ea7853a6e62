"""Curves of PSNR against time, for rdfs's attacks and for tuned DDN, FMN and Foolbox's C&W.

    pip install foolbox timm && pip install --no-deps adv-lib
    python scripts/benchmarks/benchmark_attacks.py GREY_PHOTOS COLOUR_PHOTOS --out curves.csv

Each peer is tuned on other images of the same model, and then timed at several numbers of steps.
A failure counts as the worst PSNR in the median.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
from attack_peers import ddn, fmn, foolbox_cw
from torch import Tensor, nn

import rdfs
from rdfs.attacks import Attack, AttackResult, create
from rdfs.attacks.training_attack import l2_radius
from rdfs.cli import keep_freed_memory
from rdfs.core.classes import PRISTINE
from rdfs.core.compute.devices import describe
from rdfs.core.disk.files import write_csv
from rdfs.imaging.finding import find_images
from rdfs.imaging.image_list import as_batch
from rdfs.imaging.images import resized, with_channels
from rdfs.models.preprocessing import Normalised
from rdfs.models.scoring import class_logits, run_batched
from rdfs.report.figures import (
    STYLE,
    TWO_COLUMNS,
    label_edges,
    line_style,
    log_axis,
    panels,
    shared_legend,
)
from rdfs.report.rows import distinct, where

BATCH, TUNED, SINGLES = 32, 6, 4
MODELS = ("bsnet-median", "median-hardened", "inspect", "timm:mobilenetv3_small_100.lamb_in1k")
_TUNING_STEPS = 100
_TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


def jsma_memory(photos: Path) -> None:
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


@dataclass(frozen=True)
class Case:
    """A model, and images that it gets right. Peers are tuned on the last few."""

    model: nn.Module
    images: Tensor
    labels: Tensor


def patch_case(name: str, photos: Path, device: torch.device, count: int = BATCH + TUNED) -> Case:
    detector = rdfs.load(name, device=device)
    test = rdfs.PatchDataset(photos, detector.info.task, test_only=True).test
    answers = class_logits(detector, test.images, detector.info.output).argmax(dim=1)
    chosen = test.spread((answers == test.labels) & (test.labels != PRISTINE), count)
    order = torch.randperm(len(chosen), generator=torch.Generator().manual_seed(0))
    return Case(detector, chosen.images[order].to(device), chosen.labels[order])


def backbone_case(name: str, photos: Path, device: torch.device) -> Case:
    """An ImageNet classifier, whose own answers stand for the truth."""
    import timm

    network = timm.create_model(name, pretrained=True).eval().to(device)
    model = Normalised(network, *(network.pretrained_cfg[key] for key in ("mean", "std")))
    files = find_images(photos)[: BATCH + TUNED]
    pixels = [resized(with_channels(rdfs.read_image(f, colour=True), 3), 224) for f in files]
    images = as_batch(np.stack(pixels)).contiguous().to(device)
    return Case(model, images, run_batched(model, images).argmax(dim=1).cpu())


def measure(attack: Attack, case: Case, rows: slice, batch: int) -> tuple[float, float, float]:
    """The median PSNR, the success rate and the seconds. Reading a result waits for the device."""
    start = time.perf_counter()
    parts = zip(case.images[rows].split(batch), case.labels[rows].split(batch), strict=True)
    result = AttackResult.join([attack(case.model, *part) for part in parts])
    psnr = result.psnr.where(result.success, 0).quantile(0.5).item()
    return psnr, result.success_rate, time.perf_counter() - start


def tuned_peers(case: Case, ours: float, steps: Sequence[int]) -> Iterator[tuple[str, int, Attack]]:
    """Each peer at each count of steps. Its grid lies around the norm that we reached."""
    norm = l2_radius(ours, case.images[0].numel())
    grids = {
        "DDN": (ddn, [norm / 4, norm, 4 * norm], [0.05, 0.15]),
        "FMN": (fmn, [norm / 4, norm, 4 * norm], [0.05, 0.3]),
        "Foolbox C&W": (foolbox_cw, [0.0007, 0.002, 0.006], [0.001, 0.03]),
    }
    for name, (make, *grid) in grids.items():

        def quality(settings: tuple[float, ...], make: Any = make) -> float:
            return measure(make(_TUNING_STEPS, *settings), case, slice(BATCH, None), TUNED)[0]

        best = max(product(*grid), key=quality)
        yield from ((name, count, make(count, *best)) for count in steps)


def curves(name: str, case: Case, steps: Sequence[int]) -> Iterator[dict[str, Any]]:
    reached = measure(create("integer"), case, slice(BATCH, None), TUNED)[0]
    attacks = [("integer", 0, create("integer")), ("cw", 0, create("cw"))]
    attacks.insert(1, ("integer, patience 8", 0, create("integer", patience=8)))
    for label, count, attack in [*attacks, *tuned_peers(case, reached, steps)]:
        singly = label in ("integer", "DDN")
        for batch, rows in ((BATCH, BATCH), (1, SINGLES))[: 1 + singly]:
            psnr, success, seconds = measure(attack, case, slice(rows), batch)
            names = {"model": name, "batch": batch, "attack": label, "steps": count}
            yield names | {"psnr": round(psnr, 2), "success": success, "seconds": round(seconds, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("grey", type=Path)
    parser.add_argument("colour", type=Path, nargs="?")
    parser.add_argument("--models", nargs="+", default=MODELS, help="pretrained, or timm:NAME")
    parser.add_argument("--steps", nargs="+", type=int, default=[30, 100, 300])
    parser.add_argument("--out", type=Path, help="a CSV file; a plot is saved beside it")
    parser.add_argument("--memory", action="store_true", help="measure only JSMA's memory")
    parser.add_argument("--device")
    options = parser.parse_args()
    keep_freed_memory()
    if options.memory:
        return jsma_memory(options.grey)
    device, rows = rdfs.pick_device(options.device), []
    print(describe(device), "torch", torch.__version__)
    for name in options.models:
        if name.startswith("timm:"):
            case = backbone_case(name.removeprefix("timm:"), options.colour, device)
        else:
            case = patch_case(name, options.grey, device)
        for row in curves(name, case, options.steps):
            print(*row.values(), sep="\t", flush=True)
            rows.append(row)
    if options.out:
        write_csv(options.out, rows, force=True)
        plot(rows, options.out.with_suffix(".png"))


def plot(rows: Sequence[dict[str, Any]], path: Path) -> None:
    models = distinct(rows, "model")
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, grid = panels(len(models), TWO_COLUMNS, 2, across=2)
        for axes, model in zip(grid, models, strict=True):
            own = where(rows, model=model, batch=BATCH)
            for number, attack in enumerate(
                dict.fromkeys(row["attack"].split(",")[0] for row in own)
            ):
                line = [row for row in own if row["attack"].split(",")[0] == attack and row["psnr"]]
                points = ([row[key] for row in line] for key in ("seconds", "psnr"))
                axes.plot(*points, label=attack, **line_style(number))
            seconds = [row["seconds"] for row in own]
            log_axis(axes, [t for t in _TICKS if min(seconds) / 2.5 < t < 2.5 * max(seconds)])
            best = max(row["psnr"] for row in own)
            axes.set(title=model, ylim=(best - 4, best + 0.3))
        label_edges(grid, f"seconds for {BATCH} images", "median PSNR, dB")
        shared_legend(figure)
        figure.savefig(path, dpi=130)


if __name__ == "__main__":
    main()
