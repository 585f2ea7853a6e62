"""The photos of the detectors for any camera, split so that whole cameras are left out."""

from pathlib import Path

from rdfs.imaging.images import image_hash, read_image

PARTS = ("train", "validation", "test")
TERMS = {
    "ucid": "UCID (for research)",
    "camera": "metadata-extractor-images (free to use)",
    "casia": "CASIA v1 authentic (for research)",
}
# The shares of the folders at which validation and test begin. Neighbours share a camera or place.
_CUTS = {"ucid": (0.75, 0.85), "camera": (44 / 60, 48 / 60), "casia": (0.75, 0.85)}


def split_sources(folders: dict[str, Path], part: str) -> dict[str, list[Path]]:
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
