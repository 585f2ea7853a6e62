"""Counts the copies that scene matching joins, and the unlike photos that it joins wrongly.

    python scripts/studies/measure_scenes.py FOLDER...

Every photo is edited in each of several ways, and all the files are grouped at once.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import rdfs
from rdfs.imaging.finding import find_images
from rdfs.imaging.images import Pixels
from rdfs.imaging.scenes import group_scenes, signature_of
from rdfs.imaging.tasks import parse_operation


def developed_again(photo: Pixels) -> Pixels:
    """Another tone curve, and a border of 1% cut off, as between a raw file and its JPEG."""
    top, left = np.array(photo.shape) // 100
    return (255 * (photo[top:-top, left:-left] / 255) ** 0.6).astype(np.uint8)


EDITS = ["median:7", "blur:3", "awgn:10", "clahe", "resize:0.5", "resize:1.5", "jpeg:30", "cox"]
EDITS += ["clahe,resize-area:0.5,jpeg:70"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    paths = [path for folder in parser.parse_args().folders for path in find_images(folder)]
    edits = [*map(parse_operation, EDITS), parse_operation(developed_again)]
    signatures, rng = [], np.random.default_rng(0)
    decoding = signing = 0.0
    for path in paths:
        start = time.perf_counter()
        photo = rdfs.read_image(path)
        decoded = time.perf_counter()
        signatures.append(signature_of(photo))
        decoding, signing = decoding + decoded - start, signing + time.perf_counter() - decoded
        signatures += [signature_of(edit.apply(photo, rng)) for edit in edits]

    originals = signatures[:: len(edits) + 1]
    start = time.perf_counter()
    group_scenes(originals)
    matching = time.perf_counter() - start
    print(f"{len(paths)} photos, {originals.count('')} of them too flat for a signature")
    print(f"decoding {decoding:.2f} s; signatures {signing:.2f} s; matching {matching:.2f} s")

    scenes = group_scenes(signatures).reshape(len(paths), -1)
    for number, edit in enumerate(edits, 1):
        print(f"{edit.name}: {(scenes[:, number] == scenes[:, 0]).sum()} joined")
    members = defaultdict(set)
    for path, numbers in zip(paths, scenes, strict=True):
        for scene in numbers:
            members[scene].add(path.name)
    print("different files that were joined:")
    for names in (names for names in members.values() if len(names) > 1):
        print("   ", *sorted(names))


if __name__ == "__main__":
    main()
