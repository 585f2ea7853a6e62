"""Times SPAM beside sealwatch, the pixel attack, and a sweep of K over many keys.

pip install sealwatch     # only to time it: its terms are not free
python scripts/benchmarks/benchmark_spam.py PHOTOS
"""

import argparse
import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import rdfs
from rdfs.core.compute.devices import describe
from rdfs.imaging.finding import find_images
from rdfs.models.detector import with_features
from rdfs.models.heads import score_heads
from rdfs.models.scoring import features_of
from rdfs.training.features import cache_features
from rdfs.training.heads import fit_heads
from rdfs.training.recipes import head_recipe

SIZES = (1, 3, 5, 10, 20, 50, 100, 200, 300, 400, 500, 600, 686)
KEYS = 100


def seconds(function: Callable[[], object], repeats: int = 7) -> float:
    function()
    return float(np.median(timeit.repeat(function, number=1, repeat=repeats)))


def features(photos: str) -> None:
    import sealwatch

    photo = rdfs.read_image(find_images(photos)[0])

    def tiled(height: int, width: int) -> np.ndarray:
        return np.pad(photo, [(0, height), (0, width)], "symmetric")[:height, :width].copy()

    image = tiled(512, 512)
    ours = seconds(partial(rdfs.models.spam, image[None]), 101)
    theirs = seconds(partial(sealwatch.spam.extract, image))
    print(f"512×512: {1e3 * ours:.2f} ms; sealwatch {1e3 * theirs:.0f} ms; {theirs / ours:.0f}×")
    for shape in ((1000, 1500), (2000, 3000), (4000, 6000)):
        image = tiled(*shape)
        each = seconds(partial(rdfs.models.spam, image[None]))
        pace = 1e9 * each / image.size
        print(f"{image.size / 1e6:g} MP: {1e3 * each:.1f} ms, {pace:.2f} ns a pixel")


def pixel_attack(detector: rdfs.Detector, data: rdfs.PatchDataset) -> None:
    attack, images = rdfs.attacks.create("pixel"), data.test.of_class(1, len(data.test)).images
    attack(detector, images[[0]], 1)
    times, parts = [], []
    for image in images:
        start = time.perf_counter()
        parts.append(attack(detector, image, 1))
        times.append(time.perf_counter() - start)
    result = rdfs.attacks.AttackResult.join(parts, as_list=True)
    print(
        f"  pixel attack: {result.success.sum()} of {(~result.misclassified).sum()}, median "
        f"{result.median_psnr:.1f} dB; {np.mean(times):.2f} s an image, at most {max(times):.2f} s"
    )


def sweep(detector: rdfs.FeatureDetector, data: rdfs.PatchDataset) -> None:
    start, recipe = time.perf_counter(), head_recipe(detector, {})
    cached, test = (
        cache_features(detector, data, recipe, 0),
        features_of(detector, data.test.images),
    )
    keys = [rdfs.Key.throwaway(0, number) for number in range(KEYS)]
    for k in SIZES:
        score_heads(fit_heads(cached, keys, k, recipe, 0), test)
    print(f"  {len(SIZES)} values of K × {KEYS} keys: {time.perf_counter() - start:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos")
    parser.add_argument("--tasks", nargs="+", default=["median:3", "clahe:6.1"])
    parser.add_argument("--no-sweep", action="store_true")
    options = parser.parse_args()
    print(describe(rdfs.pick_device("cpu")))
    features(options.photos)
    for task in options.tasks:
        data = rdfs.PatchDataset(options.photos, task, patch_size="whole")
        detector = rdfs.train("spam-svm", data, preset="paper", device="cpu")
        print(task)
        pixel_attack(detector, data)
        if not options.no_sweep:
            sweep(with_features(detector), data)


if __name__ == "__main__":
    main()
