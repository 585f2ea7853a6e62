"""Fractional texture beside SPAM and TraceNet, on blocks with each kind of seam.

    python scripts/studies/seam_study.py UCID

The photos are cut into blocks of 128 pixels, as the Columbia set is, and split by photo.
"""

import argparse
import tempfile
from pathlib import Path

import rdfs
from rdfs.imaging.finding import find_images
from rdfs.imaging.tasks import Task
from rdfs.imaging.tiling import cut, evenly_spaced, grid

SIDE, BLOCKS_OF_A_PHOTO = 128, 3
TASKS = ("splice", "splice-free", "splice-random", "splice-free-random")
PARTS = {"train": 0.75, "validation": 0.85, "test": 1}
MODELS: dict[str, dict] = {
    "fractional-svm": {"dimensions": [40, 200], "gamma": [0.5, 2.5], "cost": 1, "folds": 3},
    "spam-svm": {},
    "tracenet": {"patches": 16_000},
}


def write_blocks(photos: list[Path], task: str, folder: Path) -> None:
    for number, path in enumerate(photos):
        part = next(name for name, end in PARTS.items() if number < end * len(photos))
        versions = Task.parse(f"{task}:{SIDE}").make(rdfs.read_image(path), [number], (0, 1))
        corners = grid(versions[0].shape, SIDE)
        corners = corners[evenly_spaced(len(corners), BLOCKS_OF_A_PHOTO)]
        for name, version in zip(("pristine", "spliced"), versions, strict=True):
            for place, block in enumerate(cut(version, corners, SIDE, SIDE)):
                rdfs.write_png(folder / name / f"{part}-{number}-{place}.png", block)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    photos = find_images(parser.parse_args().photos)
    print(f"| task | {' | '.join(MODELS)} |\n|{'---|' * (1 + len(MODELS))}")
    for task in TASKS:
        with tempfile.TemporaryDirectory() as name:
            write_blocks(photos, task, folder := Path(name))
            cells = []
            for model, settings in MODELS.items():
                data = rdfs.PatchDataset(
                    pristine=folder / "pristine",
                    manipulated=folder / "spliced",
                    patch_size="whole" if model in rdfs.models.CLASSICAL else SIDE,
                    split={part: f"*{part}-*" for part in PARTS},
                )
                cells.append(rdfs.evaluate(rdfs.train(model, data, **settings), data).accuracy)
        print(f"| `{task}` | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
