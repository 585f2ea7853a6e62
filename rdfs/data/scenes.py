"""Keeps all files of one scene in one part of a split."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from rdfs.core.progress import log
from rdfs.data.sources import Skipped, Source
from rdfs.data.split import PARTS, Split
from rdfs.imaging.scenes import group_scenes

Parts = dict[str, list[Source]]


def scenes_of(signatures: Mapping[str, Sequence[str]], groups: Mapping[str, str]) -> dict[str, str]:
    """Each photo's scene, from its group and its files' signatures. A scene's name is a photo's."""
    files = [(name, signature) for name in signatures for signature in signatures[name]]
    numbers = group_scenes([s for _, s in files], [groups[name] for name, _ in files])
    first: dict[int, str] = {}
    return {name: first.setdefault(n, name) for (name, _), n in zip(files, numbers, strict=True)}


def keep_scenes_together(
    parts: Parts, scenes: Mapping[str, str], split: Split, skipped: Skipped
) -> Parts:
    """The parts, with each scene in just one. In a split by name, no photo changes its part."""
    members: dict[str, list[tuple[str, Source]]] = defaultdict(list)
    for part in PARTS:
        for source in parts[part]:
            members[scenes[source.name]].append((part, source))
    by_name = isinstance(split, Mapping)
    homes = {scene: found[0][0] for scene, found in members.items()}
    if not by_name:
        _refill_later_parts(homes, members)
    together: Parts = {part: [] for part in PARTS}
    moved = 0
    for scene, found in members.items():
        for part, source in found:
            if by_name and part != homes[scene]:
                reason = f"it shows the same scene as {scene}, which is in the {homes[scene]} part"
                skipped.unusable(next(iter(source.files)), reason)
            else:
                together[homes[scene]].append(source)
                moved += part != homes[scene]
    if moved:
        log.info("moving %d images to the part of the split that has their scene", moved)
    return together


def _refill_later_parts(
    homes: dict[str, str], members: Mapping[str, list[tuple[str, Source]]]
) -> None:
    """Gives the test and validation parts some of the scenes that they share, to keep their size.

    A scene only goes where it has a photo already, as each photo that moves is decoded again.
    """
    wanted = Counter(part for found in members.values() for part, _ in found)
    for part in reversed(PARTS[1:]):
        size = sum(len(members[scene]) for scene, home in homes.items() if home == part)
        for scene, found in reversed([*members.items()]):
            is_shared = PARTS.index(homes[scene]) < PARTS.index(part) and part in dict(found)
            if is_shared and (not size or size + len(found) / 2 < wanted[part]):
                homes[scene], size = part, size + len(found)
