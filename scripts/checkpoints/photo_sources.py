"""The photos of the detectors for any camera, split so that whole cameras are left out."""

import argparse
from collections.abc import Iterable, Mapping
from pathlib import Path

from rdfs.imaging.images import Pixels, image_hash, read_image

PARTS = ("train", "validation", "test")
TERMS = {
    "ucid": "UCID (for research)",
    "camera": "metadata-extractor-images (free to use)",
    "more_cameras": "metadata-extractor-images (free to use)",
    "casia": "CASIA v1 authentic (for research)",
}
# The shares of the folders at which validation and test begin. Neighbours share a camera or place.
_CUTS = {"ucid": (0.75, 0.85), "camera": (44 / 60, 48 / 60), "casia": (0.75, 0.85)}


def add_source_options(parser: argparse.ArgumentParser) -> None:
    for source in TERMS:
        parser.add_argument(f"--{source.replace('_', '-')}", type=Path, metavar="DIR")


def source_folders(options: argparse.Namespace, needed: Iterable[str] = TERMS) -> dict[str, Path]:
    folders = {source: getattr(options, source) for source in needed}
    if missing := [source for source, folder in folders.items() if not folder]:
        raise SystemExit(f"this needs --{missing[0].replace('_', '-')}")
    return folders


def read_part(folders: Mapping[str, Path], part: str) -> dict[str, list[Pixels]]:
    """The photos of one part by source, in colour where they have any."""
    found = split_sources(folders, part)
    return {name: [read_image(path, colour=True) for path in found[name]] for name in found}


def split_by_name(folders: Mapping[str, Path]) -> dict[str, list[str]]:
    """The same split, for a `PatchDataset` of these folders in this order."""
    numbers = {folder: number for number, folder in enumerate(folders.values(), 1)}
    return {
        part: [
            f"{numbers[path.parent]}/{path.name}"
            for paths in split_sources(folders, part).values()
            for path in paths
        ]
        for part in PARTS
    }


def split_sources(folders: Mapping[str, Path], part: str) -> dict[str, list[Path]]:
    """The files of one part, by source. Those of `more_cameras` join `camera`.

    Each photo there is from another model, so they are dealt out in turn. Those that `camera` has
    too stay with their camera.
    """
    files = {name: sorted(folder.glob("[!.]*")) for name, folder in folders.items()}
    found = {}
    for name, cuts in _CUTS.items():
        ends = [round(share * len(files[name])) for share in (0, *cuts, 1)]
        found[name] = files[name][ends[PARTS.index(part)] : ends[PARTS.index(part) + 1]]
    known = {image_hash(read_image(path)) for path in files["camera"]}
    others = [path for path in files["more_cameras"] if image_hash(read_image(path)) not in known]
    turns = ("test", "train", "validation", "train")
    found["camera"] += [path for number, path in enumerate(others) if turns[number % 4] == part]
    return found
