"""Finds the image files in folders."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from PIL import Image

from rdfs.core.disk.files import PathLike
from rdfs.core.disk.outputs import LEDGER, outputs_in
from rdfs.core.errors import InputError
from rdfs.core.progress import log
from rdfs.imaging.decoding import FORMATS, RAW_SUFFIXES, opened

# Thumbnails of a Synology server, and what Windows has deleted.
_STRAY_FOLDERS = (".", "@eaDir", "$RECYCLE.BIN")
# Images that no decoder here reads.
_OTHER_IMAGES = re.compile(r"\.(jxl|jxr|psd|psb|xcf|exr|hdr|tga|qoi|pcx|dds|fits?|dcm)", re.I)


def find_images(root: PathLike, *, quiet: bool = False) -> list[Path]:
    """The image files under a folder, `img2` before `img10`; or the one file given.

    What rdfs itself wrote is passed over, except in an output folder that is named as `root` and
    holds no other images. With `quiet`, there is no notice of what is passed over.
    """
    root = Path(root)
    if root.is_file():
        return [root]
    if not root.is_dir():
        if re.search(r"[\b\t\n\f\r]", str(root)):
            raise InputError(f"{str(root)!r} does not exist; put a Windows path in 'single quotes'")
        raise InputError(f"{root} does not exist; give a folder of images")
    files = list(_files_under(root, quiet))
    images = [path for path in files if _has_image_suffix(path)]
    outputs = {path.parent: outputs_in(path.parent) for path in files if path.name == LEDGER}
    if set(images) <= set().union(*outputs.values()):
        outputs.pop(root, None)
    written = {path: folder for folder, paths in outputs.items() for path in paths}
    found = [path for path in images if path not in written]
    notices = [_of_outputs([written[path] for path in images if path in written])]
    if not (quiet and found):
        notices.append(_of_other_suffixes([p for p in files if not _has_image_suffix(p)]))
    if not found:
        hint = next(filter(None, notices), "give a folder with PNG, JPEG or TIFF files")
        raise InputError(f"{root} holds no images; {hint}")
    for notice in () if quiet else filter(None, notices):
        log.warning("%s", notice)
    return sorted(found, key=lambda path: natural_order(path.as_posix()))


def subfolders_of(folder: Path) -> list[Path]:
    """In natural order, without hidden ones."""
    found = [
        path
        for path in folder.iterdir()
        if path.is_dir() and not path.name.startswith((*_STRAY_FOLDERS, "__MACOSX"))
    ]
    return sorted(found, key=lambda path: natural_order(path.name))


def _files_under(root: Path, quiet: bool) -> Iterator[Path]:
    def name_closed_folder(error: OSError) -> None:
        if not quiet:
            log.warning("skipping the folder %s: %s", error.filename, error.strerror)

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=name_closed_folder, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(_STRAY_FOLDERS))
        yield from (Path(folder, name) for name in names if name == LEDGER or name[0] != ".")


def _has_image_suffix(path: Path) -> bool:
    # Raw files count, so that they are named as unreadable and not passed over in silence.
    return path.suffix.lower() in _decodable_suffixes() or bool(RAW_SUFFIXES.fullmatch(path.suffix))


@cache
def _decodable_suffixes() -> set[str]:
    # Pillow opens an MPO file through its JPEG decoder.
    formats = (*FORMATS, "MPO")
    return {suffix for suffix, name in Image.registered_extensions().items() if name in formats}


def _of_outputs(folders: list[Path]) -> str | None:
    if not folders:
        return None
    return (
        f"passing over {len(folders)} images that rdfs wrote into "
        f"{', '.join(map(str, sorted(set(folders))))}; name them to read them"
    )


def _of_other_suffixes(paths: list[Path]) -> str | None:
    counts = Counter(path.suffix.lower() or "no suffix" for path in paths if _is_image_like(path))
    if not counts:
        return None
    return (
        f"passing over {counts.total()} image files of other kinds "
        f"({', '.join(sorted(counts))}); convert or rename them to have them read"
    )


def _is_image_like(path: Path) -> bool:
    if _OTHER_IMAGES.fullmatch(path.suffix):
        return True
    if path.is_file():
        with suppress(InputError), opened(path):
            return True
    return False


def natural_order(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def name_in(folder: PathLike, path: Path) -> str:
    return path.name if path == Path(folder) else path.relative_to(folder).as_posix()


def as_typed(name: str) -> str:
    """A Mac stores é as e and an accent, which would not match the é that people type."""
    return unicodedata.normalize("NFC", name)
