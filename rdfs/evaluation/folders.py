"""Folders of input images, and the PNG file that each one leads to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rdfs.core.compute.parallel import parallel_map
from rdfs.core.disk.files import PathLike
from rdfs.core.disk.journal import extend_journal, read_journal, stamp
from rdfs.core.disk.outputs import OutputFolder, reserved
from rdfs.core.errors import InputError
from rdfs.imaging.finding import find_images, name_in
from rdfs.imaging.images import Pixels, memory_share, read_image

Row = dict[str, Any]


def images_under(roots: Iterable[PathLike]) -> tuple[dict[Path, str], dict[Path, InputError]]:
    """Each image with its name within its folder; and the roots that have none, with the cause."""
    names, missing = dict[Path, str](), {}
    for root in roots:
        try:
            names |= {path: name_in(root, path) for path in find_images(root)}
        except InputError as error:
            missing[Path(root)] = error
    return names, missing


def read_ahead(
    paths: Iterable[Path], *, colour: bool
) -> Iterator[tuple[Path, Pixels | InputError]]:
    """Each file's pixels, or why it has none. The next few are decoded meanwhile."""

    def read(path: Path) -> tuple[Path, Pixels | InputError]:
        try:
            return path, read_image(path, colour=colour)
        except InputError as error:
            return path, error

    return parallel_map(read, paths, share_of=memory_share)


class PngOutputs:
    """The PNG file that each input leads to, and a row of results for each that is finished."""

    def __init__(self, names: dict[Path, str], folder: OutputFolder) -> None:
        self.names, self.folder = names, folder
        self._rows = read_journal(folder.state / "rows")

    def path_of(self, image: Path) -> Path:
        return self.folder.path / self.names[image]

    def finished(self, image: Path) -> Row | None:
        """Its row, if a run that was cut short wrote its output, and neither has changed."""
        return self._rows.get(self._key(image))

    def write(self, image: Path, png: bytes, row: Row) -> None:
        self.folder.write(self.names[image], png)
        extend_journal(self.folder.state / "rows", {self._key(image): row})

    def _key(self, image: Path) -> str:
        return f"{stamp(image)} {stamp(self.path_of(image))}"


@contextmanager
def png_outputs(
    names: Mapping[Path, str],
    out: Path,
    run: str,
    *,
    force: bool,
    also: Sequence[str] = (),
    inputs: Iterable[PathLike] = (),
) -> Iterator[PngOutputs]:
    """Reserves an output for each image, from its name within its folder, and the files `also`.

    Args:
        inputs: the files that the run reads besides the images.
    """
    pngs = png_names(names)
    with reserved(
        out, [*pngs.values(), *also], run, force=force, inputs=[*names, *inputs]
    ) as folder:
        yield PngOutputs(pngs, folder)


def png_names(names: Mapping[Path, str]) -> dict[Path, str]:
    plain = {path: Path(name).with_suffix(".png").as_posix() for path, name in names.items()}
    uses = Counter(name.casefold() for name in plain.values())
    outputs, taken = {}, {name for name, count in uses.items() if count == 1}
    for path, name in plain.items():
        if uses[name.casefold()] > 1:
            name, copy = f"{names[path]}.png", 1
            while name.casefold() in taken:
                copy += 1
                name = f"{names[path]}-{copy}.png"
            taken.add(name.casefold())
        outputs[path] = name
    return outputs
