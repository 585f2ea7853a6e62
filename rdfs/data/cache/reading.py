"""Reads photos through the cache that the environment names, or into memory."""

import io
import math
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL
import pillow_heif
import platformdirs

from rdfs import imaging
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import InputError, UsageError, first_line
from rdfs.core.progress import log
from rdfs.data.cache.entry import Entry
from rdfs.data.cache.records import Loaded, Reader, append_pixels

_DEFAULT_GIGABYTES = 10
_MAX_BYTES_IN_MEMORY = 2**30


def read_all(
    job: object,
    readers: Mapping[str, Reader],
    max_bytes: int,
    label: str,
    earlier: Loaded | None = None,
) -> Loaded:
    """Runs the readers whose keys the job's entry lacks. With no job, nothing is kept on disk.

    Args:
        job: all that the results depend on besides their keys.
        earlier: what some of the same readers gave before, for use where there is no cache.
    """
    limit = _limit()
    if job is not None and readers and limit:
        try:
            if max_bytes > limit:
                raise InputError("RDFS_CACHE_GB is smaller than the pool")
            entry = Entry(_folder() / f"photos-{fingerprint(_decoding_code(), job)}", limit)
            return entry.read(readers, max_bytes, label)
        except (OSError, InputError) as error:
            log.warning("%s into memory, without the cache: %s", label, first_line(error))
    return _without_cache(readers, max_bytes > _MAX_BYTES_IN_MEMORY, label, earlier)


def _without_cache(
    readers: Mapping[str, Reader], is_large: bool, label: str, earlier: Loaded | None
) -> Loaded:
    records = dict(earlier.records if earlier else {})
    missing = {key: reader for key, reader in readers.items() if key not in records}
    file: Any = tempfile.TemporaryFile() if is_large else io.BytesIO()  # noqa: SIM115
    file.write(earlier.pixels.data if earlier else b"")
    records.update(append_pixels(file, missing, label))
    if not is_large:
        return Loaded(records, np.frombuffer(file.getbuffer(), np.uint8))
    with file:
        file.write(b"\0")  # An empty file cannot be mapped.
        file.flush()
        return Loaded(records, np.asarray(np.memmap(file, np.uint8, "r")))


def _folder() -> Path:
    return Path(os.environ.get("RDFS_CACHE") or platformdirs.user_cache_dir("rdfs")).expanduser()


def _limit() -> int:
    text = os.environ.get("RDFS_CACHE_GB") or str(_DEFAULT_GIGABYTES)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 10**9)
    raise UsageError(f"RDFS_CACHE_GB is a number of gigabytes, or 0 for no cache; got {text!r}")


@cache
def _decoding_code() -> str:
    """Another version of a decoder or of a manipulation may give other pixels."""
    folders = (Path(__file__).parent.parent, Path(imaging.__file__).parent)
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return fingerprint(*sources, *(library.__version__ for library in (cv2, np, PIL, pillow_heif)))
