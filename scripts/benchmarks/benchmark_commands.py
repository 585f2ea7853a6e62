"""Times every command, and its Python call, on a small input and on one ten times as large.

python scripts/benchmarks/benchmark_commands.py PHOTOS [NAME ...]

PHOTOS holds at least 400 small photos. Every run starts with an empty cache.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

from generated_photos import generate
from PIL import Image, ImageFilter, ImageOps
from timed_process import timed_rdfs

import rdfs
from rdfs.cli.catalogue import catalogue
from rdfs.imaging.finding import find_images
from rdfs.inspection.files import inspect_files
from rdfs.study.demo import run_demo

FEW = 40
STUDY = """
detectors = ["bsnet-median", "tracenet-median"]
attacks = "pgd"
attacked_patches = {patches}
k = 30
keys = {scale}
heads = {{ cached_patches = {cached} }}
"""
# The size at scale 1, the command, and the same job in Python.
Case = tuple[str, str, Callable[[], object]]


def cases(scale: int) -> dict[str, Case]:
    small, large, few = (f"{kind}-{scale}" for kind in ("small", "large", "few"))

    def data(**options: Any) -> rdfs.PatchDataset:
        return rdfs.PatchDataset(small, "median", **options)

    def unseen() -> rdfs.PatchDataset:
        return data(split=(0, 0, 1), held_out_patches=40_000)

    def fitted(fit: Callable[[rdfs.PatchDataset], rdfs.Detector], **options: Any) -> None:
        rdfs.evaluate(fit(images := data(**options)), images)

    def each_file(folder: str, work: Callable[[rdfs.Detector, Path], object]) -> None:
        detector = rdfs.load("median")
        for path in Path(folder).rglob("*.*"):
            work(detector, path)

    def draw(detector: rdfs.Detector, path: Path) -> None:
        rdfs.detect(detector, pixels := rdfs.read_image(path))
        rdfs.write_png(f"out/{path.stem}.png", rdfs.heatmap(detector, pixels))

    def attack(detector: rdfs.Detector, path: Path) -> None:
        photos, search = [rdfs.read_image(path)], rdfs.attacks.create("integer")
        (done,) = rdfs.attack_photos(detector, photos, search)
        rdfs.write_png(f"out/{path.stem}.png", done.pixels)

    def bsnet() -> rdfs.Detector:
        return rdfs.load("bsnet-median")

    def audit(**settings: Any) -> None:
        rdfs.audit(bsnet(), data(), quick=True, out="out", **settings)

    return {
        "list": ("", "list", catalogue),
        "keygen": ("", "keygen --out out/key", lambda: rdfs.Key.generate().save("out/key")),
        "demo": ("", "demo --out out", lambda: run_demo("out")),
        "inspect": (
            "40 photos",
            f"inspect {small}",
            lambda: each_file(small, lambda _, path: rdfs.inspect(path)),
        ),
        "inspect, 12 MP": (
            "2 photos",
            f"inspect {large} --out out",
            lambda: [*inspect_files([large], out=Path("out"), device=None, force=False)],
        ),
        "detect": ("40 photos", f"detect median {small}", lambda: each_file(small, rdfs.detect)),
        "detect, 12 MP": (
            "2 photos",
            f"detect median {large}",
            lambda: each_file(large, rdfs.detect),
        ),
        "heat map, 12 MP": (
            "2 photos",
            f"detect median {large} --heatmap out",
            lambda: each_file(large, draw),
        ),
        "attack": (
            "1 photo",
            f"attack median {few} --out out",
            lambda: each_file(few, attack),
        ),
        "evaluate": (
            "40 photos",
            f"evaluate bsnet-median {small}",
            lambda: rdfs.evaluate(bsnet(), unseen()),
        ),
        "transfer": (
            "40 photos, 50 patches",
            f"transfer {small} --source bsnet-median --target vgg-median --patches {50 * scale}",
            lambda: rdfs.transfer(
                bsnet(),
                {"vgg": rdfs.load("vgg-median")},
                unseen(),
                rdfs.attacks.create("integer"),
                patches=50 * scale,
            ),
        ),
        "train": (
            "40 photos, 2,000 patches",
            f"train {small} --task median --patches {2000 * scale} --out out/a",
            lambda: fitted(lambda images: rdfs.train("bsnet", images, patches=2000 * scale)),
        ),
        "train, SPAM": (
            "40 photos",
            f"train {small} --task median --model spam-svm --out out/a",
            lambda: fitted(lambda images: rdfs.train("spam-svm", images)),
        ),
        "protect": (
            "40 photos",
            f"protect bsnet-median {small} --key key -k 30 --out out/a",
            lambda: fitted(
                lambda images: rdfs.protect(bsnet(), images, key=rdfs.Key.load("key"), k=30)
            ),
        ),
        "defend": (
            "40 photos",
            f"defend bsnet-median {small} --defence ensemble --with spam-median --out out/a",
            lambda: fitted(
                lambda images: rdfs.defend(
                    bsnet(), images, "ensemble", others=[rdfs.load("spam-median")]
                )
            ),
        ),
        "audit": (
            "40 photos, 4 patches",
            f"audit bsnet-median {small} --quick --patches {4 * scale} --set framed=0 "
            "--level patch --out out",
            lambda: audit(patches=4 * scale, framed=0, level="patch"),
        ),
        "audit of photos": (
            "1 photo",
            f"audit bsnet-median {small} --quick --level photo --set photos={scale} --out out",
            lambda: audit(level="photo", photos=scale),
        ),
        "study": (
            "40 photos, 20 patches, 1 key",
            f"study study-{scale}.toml --images {small} --out out",
            lambda: rdfs.run_study(f"study-{scale}.toml", images=small, out="out"),
        ),
        "report": ("", "report results.json --out out", lambda: rdfs.draw_report(".", out="out")),
        "theory": (
            "50 repeats",
            f"theory --repeats {50 * scale} --out out",
            lambda: rdfs.theory.run_theory("out", repeats=50 * scale),
        ),
    }


def prepare(photos: list[Path], scale: int) -> None:
    for folder, count in {f"small-{scale}": FEW * scale, f"few-{scale}": scale}.items():
        Path(folder).mkdir()
        for number, path in enumerate(photos[:count]):
            # Mirrored, or the pretrained detectors would know them and leave them out.
            photo = ImageOps.mirror(Image.open(path))
            photo = photo.filter(ImageFilter.MedianFilter(5)) if "few" in folder else photo
            photo.save(f"{folder}/{number}.png")
    generate(Path(f"large-{scale}"), 2 * scale)
    study = STUDY.format(patches=20 * scale, scale=scale, cached=1000 * scale)
    Path(f"study-{scale}.toml").write_text(study)


def afresh() -> None:
    for folder in ("out", "cache"):
        shutil.rmtree(folder, ignore_errors=True)


def python_seconds(work: Callable[[], object]) -> float:
    afresh()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(photos: Path, names: list[str]) -> None:
    os.environ["RDFS_CACHE"] = "cache"
    timed_rdfs("keygen", "--out", "key")
    for scale in (1, 10):
        prepare(find_images(photos), scale)
    shutil.copy(Path(__file__).parents[2] / "tests/stored/study-1.json", "results.json")
    small, large = cases(1), cases(10)
    print("| job | small input | command | Python | command, ×10 | Python, ×10 |")
    print("|---|---|---|---|---|---|")
    for name in names or small:
        size, _, warm_up = small[name]
        # Python's figures are those of a process that has its imports behind it.
        python_seconds(warm_up)
        cells = []
        for _, command, work in [small[name], large[name]] if size else [small[name]]:
            afresh()
            cells += [f"{timed_rdfs(*command.split()).seconds:.1f}", f"{python_seconds(work):.1f}"]
        print("|", " | ".join([name, size, *cells, "", ""][:6]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(arguments.photos, arguments.names)
