"""Rebuild pretrained detectors by name, from your own copies of the image sets.

    python scripts/checkpoints/train_checkpoints.py inspect --out DIR \\
        --ucid DIR --camera DIR --more-cameras DIR --casia DIR

With no names it rebuilds all. Those that are already in --out are kept. `median`, `resize`, `clahe`
and `awgn` are cut from `inspect`, and written with it.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from checkpoint_recipes import INSPECTORS, RECIPES
from inspector_bounds import score_trials, shipped
from inspector_training import train_inspector
from photo_sources import add_source_options, read_part, source_folders

import rdfs
from rdfs.imaging.images import image_hash, to_grey


def rebuild_inspectors(folders: dict[str, Path], device: str | None, out: Path) -> None:
    train, validation = (read_part(folders, part) for part in ("train", "validation"))
    weights = out / "inspect.weights"
    if not weights.exists():
        trained = train_inspector(train, rdfs.pick_device(device), out / "inspect.so-far")
        trained.save(weights, half=True)
    # From the file, so that the bounds are those of the rounded weights.
    network = rdfs.load(weights, device=device)
    photos = [
        to_grey(photo) for part in (train, validation) for some in part.values() for photo in some
    ]
    seen = network.info.having_seen(map(image_hash, photos), ())
    network.info = replace(seen, data={"name": "+".join(train)})
    for name, detector in shipped(network, score_trials(network, train, validation)).items():
        detector.save(out / f"{name}.safetensors", half=True, force=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    add_source_options(parser)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    known = [*INSPECTORS, *RECIPES]
    if unknown := {*options.names} - {*known}:
        parser.error(f"unknown name {min(unknown)}; choices: {', '.join(known)}")
    for name in options.names or known:
        path = options.out / f"{name}.safetensors"
        if path.exists():
            continue
        print(f"training {name}", flush=True)
        if name in INSPECTORS:
            rebuild_inspectors(source_folders(options), options.device, options.out)
        else:
            folders = source_folders(options, RECIPES[name].draws)
            RECIPES[name].train(folders, options.device, path).save(path, half=True)


if __name__ == "__main__":
    main()
