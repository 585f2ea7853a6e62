"""The files that a command reads: it loads the detectors, and keeps outputs off them all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import rdfs
from rdfs.core.disk.files import PathLike
from rdfs.core.errors import require


def load_detectors(
    names: Iterable[str], models: list[str] | None, device: str | None
) -> "dict[str, rdfs.Detector]":
    """Each detector, with the code that `--model` gives for its file, or else for all files."""
    names, shared, own = list(names), [], defaultdict(list)
    for option in models or ():
        file, _, code = option.rpartition("=")
        if file:
            own[Path(file).resolve()].append(code)
            known = any(Path(name).resolve() == Path(file).resolve() for name in names)
            require(known, f"--model names {file}, which is not one of the detectors")
        else:
            shared.append(code)
    require(
        len(set(shared)) <= 1,
        "with several --model, say which file each is for: --model FILE=package.module:factory",
    )
    detectors = {}
    for name in names:
        codes = own.get(Path(name).resolve()) or shared[:1]
        model = codes if len(codes) > 1 else next(iter(codes), None)
        detectors[name] = rdfs.load(name, model=model, device=device)
    return detectors


def input_files(given: Mapping[str, Any], *others: PathLike | None) -> Iterator[PathLike]:
    """The images that the data options name, and `others`. Folders are searched only on demand."""
    from rdfs.imaging.finding import find_images

    yield from filter(None, (*others, given["faces"]))
    for folder in filter(None, (given["images"], given["pristine"], given["manipulated"])):
        yield from find_images(folder, quiet=True)
