"""Measures `rdfs inspect` on edited copies of photos, and prints the model card's tables.

    python scripts/checkpoints/evaluate_inspect.py --photos DIR
    python scripts/checkpoints/evaluate_inspect.py --test-cameras --ucid DIR --camera DIR \\
        --more-cameras DIR --casia DIR

Give untouched photos of at least 256 pixels a side, from cameras that it was not trained on.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from photo_sources import add_source_options, source_folders, split_sources
from photo_trials import Trial, trials

import rdfs
from rdfs.imaging.finding import find_images
from rdfs.inspection.photo import Inspection

SAVED = ("lossless", "JPEG 90", "JPEG 75", "messaged")


def overlap(first: tuple[int, ...], second: tuple[int, ...]) -> float:
    """The intersection of two boxes over their union."""
    (a, a_size), (b, b_size) = (np.reshape(box, (2, 2)) for box in (first, second))
    shared = (np.minimum(a + a_size, b + b_size) - np.maximum(a, b)).clip(min=0).prod()
    return shared / (a_size.prod() + b_size.prod() - shared)


def outcome(trial: Trial, said: Inspection) -> list[bool]:
    """Whether the edit is named, whether a wrong one is, and whether too much is unchecked."""
    right = [found for found in said.findings if found.operation == trial.operation]
    if trial.box:
        right = [found for found in right if found.box and overlap(found.box, trial.box) >= 0.5]
    # The messaging app has resized it.
    true = {trial.operation, "resize" if trial.saved == "messaged" else None}
    is_wrong = any(found.operation not in true for found in said.findings)
    unchecked = trial.operation in said.unchecked if trial.operation else len(said.unchecked) > 1
    return [bool(right), is_wrong, unchecked]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--test-cameras", action="store_true")
    add_source_options(parser)
    options = parser.parse_args()
    if options.test_cameras:
        paths = split_sources(source_folders(options), "test")["camera"]
    else:
        paths = find_images(options.photos or parser.error("give --photos or --test-cameras"))
    counts: dict[str, dict[str, np.ndarray]] = defaultdict(
        lambda: defaultdict(lambda: np.zeros(3, int))
    )
    for number, path in enumerate(paths):
        for trial in trials(
            rdfs.read_image(path, colour=True), np.random.default_rng(number), SAVED
        ):
            counts[trial.name][trial.saved] += outcome(trial, rdfs.inspect(trial.grey))
    print(f"Of {len(paths)} photos: named rightly / given a wrong name / unchecked\n")
    print(f"| edit | {' | '.join(SAVED)} |\n|{'---|' * (1 + len(SAVED))}")
    for name, row in counts.items():
        cells = (" / ".join(map(str, row[way])) if way in row else "" for way in SAVED)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
