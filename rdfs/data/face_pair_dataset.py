"""The pairs of faces in a DSO-1 style folder, as a data set of whole images."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rdfs.core.disk.files import PathLike
from rdfs.core.errors import InputError, UsageError
from rdfs.core.progress import progress
from rdfs.core.specs import InputSpec
from rdfs.data.base import Dataset
from rdfs.data.layouts import is_mask, labelled_groups
from rdfs.data.patches import Patches
from rdfs.data.scenes import keep_scenes_together, scenes_of
from rdfs.data.sources import Source
from rdfs.data.split import DEFAULT_SPLIT, PARTS, Split, split_sources
from rdfs.imaging.faces.boxes import BoxList
from rdfs.imaging.faces.illuminant import LitFaces
from rdfs.imaging.finding import find_images, name_in
from rdfs.imaging.image_list import ImageList
from rdfs.imaging.images import Pixels, image_hash, read_image, to_grey
from rdfs.imaging.scenes import signature_of
from rdfs.imaging.tasks import Task


class _Photo(NamedTuple):
    hash: str
    signature: str
    pairs: list[tuple[Pixels, int]]  # each with its label


class FacePairDataset(Dataset):
    """Every pair of faces in photos named `normal-*` and `splicing-*`, split by photo.

    A mask has its photo's name, in a folder whose name holds "mask". With one, a pair is spliced
    if its faces lie on different sides of it; without, every pair of a spliced photo is.

    Args:
        images: the folder.
        split: as in `PatchDataset`.
        faces: a CSV or JSON file of boxes. The default is `faces.csv` or `faces.json` in the
            folder. A face detector looks at the photos that it does not list.
    """

    def __init__(
        self, images: PathLike, faces: PathLike | None = None, *, split: Split = DEFAULT_SPLIT
    ) -> None:
        folder, files = Path(images), find_images(images)
        if not (groups := labelled_groups(folder)):
            raise InputError(
                f"{folder} must hold just photos named normal-* and splicing-*, and masks"
            )
        super().__init__(
            folder.resolve().name,
            Task.parse(None),
            InputSpec(patch_size=None, content="face pairs"),
        )
        listed = faces or next(
            (p for p in folder.glob("faces.*") if p.suffix in (".csv", ".json")), None
        )
        self._boxes = BoxList.read(listed) if listed else BoxList({})
        self._masks = {path.stem: path for path in files if is_mask(path.relative_to(folder))}
        sources = [
            Source(name_in(folder, path), {path: (label,)})
            for (label, _), paths in groups.items()
            for path in paths
        ]
        self.files = files
        self._photos: dict[str, _Photo] = {}
        parts = split_sources([sources], split)
        parts = {part: self._read(part, parts[part]) for part in PARTS}
        signatures = {name: [photo.signature] for name, photo in self._photos.items()}
        scenes = scenes_of(signatures, {source.name: source.scene for source in sources})
        parts = keep_scenes_together(parts, scenes, split, self.skipped)
        self.train_images, self.validation, self.test = (
            self._part(part, [source.name for source in parts[part]], scenes) for part in PARTS
        )

    def _read(self, part: str, sources: list[Source]) -> list[Source]:
        """Cuts the photos' pairs of faces. Returns the photos that have any."""
        known = {photo.hash for photo in self._photos.values()}
        for source in progress(sources, f"reading {part} images", "image"):
            ((path, (label,)),) = source.files.items()
            try:
                pixels = read_image(path, colour=True)
                grey, lit = to_grey(pixels), LitFaces(pixels, self._boxes.of(path))
                if (hashed := image_hash(grey)) in known:
                    self.skipped.unusable(path, "it is a duplicate")
                elif lit.is_grey or len(lit.boxes) < 2:
                    self.skipped.unusable(path, "it is grey, or has fewer than two faces")
                else:
                    sides = self._sides(path, lit) if label else [0] * len(lit.boxes)
                    pairs = [(pair, int(sides[a] != sides[b])) for (a, b), pair in lit.pairs()]
                    self._photos[source.name] = _Photo(hashed, signature_of(grey), pairs)
                    known.add(hashed)
            except (InputError, UsageError) as error:
                self.skipped.failed(path, InputError(f"{path}: {error}"))
        return [source for source in sources if source.name in self._photos]

    def _part(self, part: str, names: list[str], scenes: dict[str, str]) -> Patches:
        photos = [self._photos[name] for name in names]
        self.add_files(part, [p.hash for p in photos], [p.signature for p in photos])
        pairs = [pair for photo in photos for pair in photo.pairs]
        counts = np.array([len(photo.pairs) for photo in photos], np.int64)
        return Patches(
            ImageList.of(torch.from_numpy(image) for image, _ in pairs),
            torch.tensor([label for _, label in pairs], dtype=torch.int64),
            torch.zeros(len(pairs), 2, dtype=torch.int64),
            torch.arange(len(pairs)),
            np.array(names, str).repeat(counts),
            np.array([photo.hash for photo in photos], str).repeat(counts),
            np.array([scenes[name] for name in names], str).repeat(counts),
        )

    def _sides(self, path: Path, lit: LitFaces) -> list[int]:
        """A number for each face of a spliced photo, equal for faces of one origin."""
        if path.stem not in self._masks:
            return list(range(len(lit.boxes)))
        mask = read_image(self._masks[path.stem])
        if mask.shape != lit.map.shape[:2]:
            raise InputError("its mask has another size")
        return [int(box.crop(mask).mean() > 127) for box in lit.boxes]
