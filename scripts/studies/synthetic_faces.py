"""Makes a DSO-1 style folder of synthetic composites, whose lights are known.

    python scripts/studies/synthetic_faces.py OUT --count 200

The faces are scikit-image's small grey ones, tinted and pasted on its photos. They test the
method's parts, and say nothing of real forgeries.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import skimage.data

import rdfs
from rdfs.core.disk.files import write_csv

HEIGHT, CELL, FACE = 160, 120, 96
SKIN = np.array([0.85, 0.66, 0.55])


def light(warmth: float) -> np.ndarray:
    """From bluish at −1 to orange at 1."""
    colour = np.exp(warmth * np.array([0.3, 0, -0.45]))
    return colour / colour.max()


def make(out: Path, count: int, seed: int = 0) -> None:
    """Half of the photos have one face in a light that differs from the scene's by 0.6 to 1.2."""
    rng, faces, rows = np.random.default_rng(seed), skimage.data.lfw_subset()[:100], []
    scenes = [skimage.data.coffee(), skimage.data.chelsea(), skimage.data.rocket()]
    oval = np.hypot(*np.ogrid[-1 : 1 : FACE * 1j, -1 : 1 : FACE * 1j]) < 1.15
    for number in range(count):
        spliced, people, warmth = number % 2, int(rng.integers(2, 4)), rng.uniform(-0.7, 0.7)
        name = f"{'splicing' if spliced else 'normal'}-{number // 2 + 1:02}.png"
        scene = cv2.resize(scenes[rng.integers(len(scenes))], (people * CELL, HEIGHT))
        photo, mask = scene / 255 * light(warmth), np.full(scene.shape[:2], 255, np.uint8)
        stranger = rng.integers(people) if spliced else None
        for person in range(people):
            x, y = person * CELL + int(rng.integers(CELL - FACE)), int(rng.integers(HEIGHT - FACE))
            shift = rng.choice([-1, 1]) * rng.uniform(0.6, 1.2) if person == stranger else 0
            shading = cv2.resize(
                faces[rng.integers(len(faces))], (FACE, FACE), interpolation=cv2.INTER_CUBIC
            )
            skin = SKIN * rng.uniform(0.6, 1.1) * np.exp(rng.normal(0, 0.04, 3))
            face = (0.25 + 0.75 * shading[..., None]) * skin * light(warmth + shift)
            photo[y : y + FACE, x : x + FACE][oval] = face[oval]
            mask[y : y + FACE, x : x + FACE][oval] = 0 if person == stranger else 255
            rows.append({"image": name, "x": x, "y": y, "width": FACE, "height": FACE})
        noisy = 255 * photo + rng.normal(0, 1.5, photo.shape)
        rdfs.write_png(out / "DSO-1" / name, np.rint(noisy).clip(0, 255).astype(np.uint8))
        if spliced:
            rdfs.write_png(out / "DSO-1-Fake-Images-Masks" / name, mask)
    write_csv(out / "faces.csv", rows, force=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    make(**vars(parser.parse_args()))
