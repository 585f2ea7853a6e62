"""Measure pretrained detectors on their test images, and write the model card.

    python scripts/checkpoints/measure_checkpoints.py FOLDER \\
        --ucid DIR --camera DIR --more-cameras DIR --casia DIR

FOLDER holds the checkpoints. It gets cards.json and signatures.json, and the table in its README.md
is replaced.
"""

import argparse
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from checkpoint_recipes import ALL_SOURCES, INSPECTORS, RECIPES, CheckpointRecipe, HardenedRecipe
from photo_sources import TERMS, add_source_options, source_folders

import rdfs
from rdfs.imaging.finding import find_images
from rdfs.imaging.images import image_hash
from rdfs.imaging.scenes import signature_of
from rdfs.metrics.rates import Rate

OTHER_STRENGTH = {
    "median": "median:3",
    "resize": "resize:0.6",
    "clahe": "clahe:2",
    "awgn": "awgn:0.5",
}
KNOWN_FAULTS = {
    **dict.fromkeys(INSPECTORS, "for photos from any camera; an invisible attack fools it"),
    **dict.fromkeys(
        ("median-hardened", "clahe-hardened"), "an attack at 50 dB still hides some photos"
    ),
}
# The harder conditions use a sample of the test patches.
SAMPLE = 2400


def card(name: str, folder: Path, folders: dict[str, Path]) -> dict[str, Any]:
    detector = rdfs.load(folder / f"{name}.safetensors", device=None)
    once = dict.fromkeys(ALL_SOURCES, 1)
    recipe = RECIPES.get(name) or CheckpointRecipe("inspectnet", detector.info.task or "", once, 0)
    other = OTHER_STRENGTH[re.split("[:-]", recipe.task)[0]]
    if name == "inspect":
        other = "median:3;blur:0.8;awgn:1;clahe:2;resize:0.8"

    def accuracy(**changes: Any) -> Rate:
        return rdfs.evaluate(detector, recipe.dataset(folders, test_only=True, **changes)).accuracy

    after_jpeg = accuracy(then="jpeg:70", held_out_patches=SAMPLE)
    weaker = accuracy(task=other, held_out_patches=SAMPLE)
    trained, rules = detector.info.recipe, detector.info.photo_thresholds
    return {
        "task": detector.info.task,
        "first": detector.info.first,
        "then": detector.info.then,
        "data": ", ".join(dict.fromkeys(TERMS[source] for source in recipe.draws)),
        "recipe": f"{recipe.model}, {in_words(trained, recipe)}",
        "accuracy": asdict(accuracy()),
        "after_jpeg_70": asdict(after_jpeg),
        "other_strength": {"task": other, **asdict(weaker)},
        "whole_image": asdict(rules),
        "limits": f"{after_jpeg.value:.1%} after JPEG 70; {weaker.value:.1%} on {other}; "
        + KNOWN_FAULTS.get(name, "for experiments; not made for other cameras"),
    }


def in_words(trained: dict[str, Any], recipe: CheckpointRecipe) -> str:
    if "kernel" in trained:
        return f"{trained['kernel']} kernel, whole images and {trained['crops']} crops of each"
    if isinstance(recipe, HardenedRecipe):
        # The file records only its last run.
        patches = trained["patches"] * (recipe.cpu_patches + recipe.more_patches)
        patches //= recipe.more_patches or recipe.cpu_patches
        return (
            f"width {recipe.width}, {patches:,} patches, hardened at {trained['attack_psnr']:g} dB"
        )
    freezing = "" if trained["freeze_from"] < 1 else ", no freezing"
    return f"{trained['patches']:,} patches, batch {trained['batch_size']}{freezing}"


def table(cards: dict[str, dict[str, Any]]) -> str:
    lines = [
        "| name | recipe | balanced accuracy | patches, images | after JPEG 70 "
        "| at another strength | lowest JPEG quality |",
        "|---|---|---|---|---|---|---|",
    ]
    for name, figures in cards.items():
        accuracy, other = Rate(**figures["accuracy"]), figures["other_strength"]
        cells = (
            f"`{name}`",
            figures["recipe"],
            accuracy,
            f"{accuracy.count}, {accuracy.images}",
            f"{figures['after_jpeg_70']['value']:.1%}",
            f"{other['value']:.1%} on `{other['task']}`",
            figures["whole_image"]["lowest_jpeg_quality"],
        )
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def write_signatures(folder: Path, sources: list[Path]) -> None:
    """They let `evaluate` know copies of the photos that the checkpoints list only by hash."""
    seen = {
        file for path in folder.glob("*.safetensors") for file in rdfs.load(path).info.seen_images
    }
    photos = (rdfs.read_image(path) for source in sources for path in find_images(source))
    found = {file: signature_of(photo) for photo in photos if (file := image_hash(photo)) in seen}
    (folder / "signatures.json").write_text(json.dumps(found, indent=0, sort_keys=True) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="measure only these again")
    add_source_options(parser)
    options = parser.parse_args()
    folders, names = source_folders(options), [*INSPECTORS, *RECIPES]
    path, readme = options.folder / "cards.json", options.folder / "README.md"
    cards = json.loads(path.read_text("utf-8")) if options.names else {}
    cards |= {name: card(name, options.folder, folders) for name in options.names or names}
    cards = {name: cards[name] for name in names if name in cards}
    path.write_text(json.dumps(cards, indent=1) + "\n", "utf-8")
    write_signatures(options.folder, [*folders.values()])
    text = re.sub(
        r"\| name \| recipe .*(\n\|.*)*", lambda _: table(cards), readme.read_text("utf-8")
    )
    readme.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
