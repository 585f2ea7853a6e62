"""Writes large colour JPEG files for benchmarks: mosaics of scikit-image's photos, with noise.

python scripts/benchmarks/generated_photos.py FOLDER --count 2000
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import skimage.data

_TILE = 250


def generate(folder: Path, count: int, width: int = 4000, height: int = 3000) -> None:
    """Files that exist are kept. Every hundred share a subfolder."""
    photos = (skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea())
    noise = np.random.default_rng(0).normal(0, 2, (height + _TILE, width + _TILE, 1))
    grain = noise.round().astype(np.int8).repeat(3, axis=2)
    for number in range(count):
        path, rng = folder / f"{number // 100}" / f"{number}.jpg", np.random.default_rng(number)
        if path.exists():
            continue
        mosaic = np.empty((height + _TILE, width + _TILE, 3), np.uint8)
        for top in range(0, height, _TILE):
            for left in range(0, width, _TILE):
                photo = photos[rng.integers(len(photos))]
                y, x = rng.integers(np.array(photo.shape[:2]) - _TILE)
                mosaic[top:, left:][:_TILE, :_TILE] = photo[y:, x:][:_TILE, :_TILE]
        y, x = rng.integers(_TILE, size=2)
        noisy = cv2.add(mosaic[:height, :width], grain[y:, x:][:height, :width], dtype=cv2.CV_8U)
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), noisy[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    arguments = parser.parse_args()
    generate(arguments.folder, arguments.count)
