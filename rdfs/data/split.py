"""Splits source photos into training, validation and test, before any patch is cut."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain

import numpy as np

from rdfs.core.errors import UsageError, look_up, require
from rdfs.data.sources import Source
from rdfs.imaging.finding import as_typed

PARTS = ("train", "validation", "test")
DEFAULT_SPLIT = (75, 10, 15)

Split = Sequence[float] | Mapping[str, str | Sequence[str]]


def split_sources(groups: Sequence[Sequence[Source]], split: Split) -> dict[str, list[Source]]:
    """Three shares cut each group into runs of neighbours; a mapping picks photos by name."""
    if isinstance(split, Mapping):
        return _by_name([source for group in groups for source in group], split)
    shares = np.array(split, dtype=float)
    require(
        shares.shape == (3,) and np.isfinite(shares).all() and shares.min() >= 0 and shares.any(),
        f"a split is three shares for train, validation and test, such as 75,10,15; got {split}",
    )
    parts: dict[str, list[Source]] = {part: [] for part in PARTS}
    for scenes in _like_scenes(groups, fewest=int((shares > 0).sum())):
        ends = _counts(len(scenes), shares).cumsum()
        for part, start, end in zip(PARTS, [0, *ends], ends, strict=False):
            parts[part] += chain.from_iterable(scenes[start:end])
    return parts


def _like_scenes(groups: Sequence[Sequence[Source]], fewest: int) -> Iterable[list[list[Source]]]:
    """Scenes with the same groups and classes. Cutting each kind alone gives every part some.

    Kinds of too few scenes for that are cut together with others of the same classes.
    """
    scenes = defaultdict(list)
    kinds: dict[str, set[tuple[int, int]]] = defaultdict(set)
    for number, group in enumerate(groups):
        for source in group:
            scene = source.scene
            scenes[scene].append(source)
            kinds[scene].update((number, label) for label in chain(*source.files.values()))
    by_kind = defaultdict(list)
    for scene, sources in scenes.items():
        by_kind[frozenset(kinds[scene])].append(sources)
    pooled: dict[frozenset, list[list[Source]]] = defaultdict(list)
    for kind, members in by_kind.items():
        pooled[kind if len(members) >= fewest else frozenset(label for _, label in kind)] += members
    return pooled.values()


def _counts(total: int, shares: np.ndarray) -> np.ndarray:
    counts = np.diff(np.rint(total * shares.cumsum() / shares.sum()), prepend=0).astype(int)
    for part in np.flatnonzero((counts == 0) & (shares > 0)):
        if counts.max() > 1:
            counts[counts.argmax()] -= 1
            counts[part] += 1
    return counts


def _by_name(
    sources: Sequence[Source], split: Mapping[str, str | Sequence[str]]
) -> dict[str, list[Source]]:
    parts: dict[str, list[Source]] = {part: [] for part in PARTS}
    known = dict.fromkeys(as_typed(source.name) for source in sources)
    owner: dict[str, str] = {}
    for part, patterns in split.items():
        look_up("part of a split", part, parts)
        listed = [patterns] if isinstance(patterns, str) else patterns
        require(
            isinstance(listed, Collection) and all(isinstance(pattern, str) for pattern in listed),
            f"the {part} part of a split takes names or patterns, in quotes",
        )
        for pattern in map(as_typed, listed):
            # Windows separates folders by backslashes.
            pattern = pattern if pattern in known else pattern.replace("\\", "/")
            names = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
            require(names, f"no image matches {pattern!r} in the {part} part of the split")
            for name in names:
                if owner.setdefault(name, part) != part:
                    raise UsageError(f"the split puts {name} in both {owner[name]} and {part}")
    for source in sources:
        if (name := as_typed(source.name)) in owner:
            parts[owner[name]].append(source)
    return parts
