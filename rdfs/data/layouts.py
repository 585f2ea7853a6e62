"""Recognises public image sets, whose names give an image's class or scene."""

import re
from collections import defaultdict
from pathlib import Path

from rdfs.core.disk.files import PathLike
from rdfs.imaging.finding import find_images

# Columbia's Au-* and Sp-* folders, CASIA's Au and Sp or Tp, and DSO-1's file names.
_CLASSES = (
    re.compile(r"(au|authentic|normal)([-_].*)?", re.I),
    re.compile(r"(sp|tp|spliced|splicing)([-_].*)?", re.I),
)
# The groups of each pattern, joined, name the scene.
_SCENES = (
    # CASIA's Au_ani_0001, and the forgeries made in it, such as Sp_D_NNN_A_ani0001_cha0002_0003.
    re.compile(r"(?:Au_|[ST]p_(?:[A-Z]+_)+)([a-z]{3})_?(\d{4,5})[_.]"),
    # VISION's D01_I_nat_0001, and its copies from Facebook and WhatsApp.
    re.compile(r"(D\d\d_I_nat)(?:FBH|FBL|WA)?(_\d{4})\."),
)


def labelled_groups(folder: PathLike) -> dict[tuple[int, Path], list[Path]]:
    """The images by class and subfolder, without masks; or nothing, if it is not such a set."""
    groups = defaultdict(list)
    for path in find_images(folder, quiet=True) if Path(folder).is_dir() else ():
        parts = path.relative_to(folder).with_suffix("").parts
        if is_mask(path.relative_to(folder)):
            continue
        labels = [n for part in parts for n, name in enumerate(_CLASSES) if name.fullmatch(part)]
        if not labels:
            return {}
        groups[labels[0], path.parent].append(path)
    return dict(groups) if len({label for label, _ in groups}) == 2 else {}


def scene_of(name: str) -> str:
    """The same for a photo and the files that were made of it. Other photos keep their name."""
    matches = (pattern.match(name.rpartition("/")[2]) for pattern in _SCENES)
    return next(("".join(match.groups()) for match in matches if match), name)


def is_mask(relative: Path) -> bool:
    return any("mask" in part.casefold() for part in relative.parent.parts)
