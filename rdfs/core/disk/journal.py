"""A mapping on disk that only grows, a line of JSON at a time. A kill costs the last line."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rdfs.core.disk.files import write_bytes, writing


def read_journal(path: Path) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):
                entries |= json.loads(line)
    return entries


def extend_journal(path: Path, entries: Mapping[str, Any]) -> None:
    # The line break comes first, so that it also ends a line that was torn off.
    with writing(path), path.open("a") as file:
        file.write(f"\n{json.dumps(entries)}")


def replace_journal(path: Path, entries: Mapping[str, Any]) -> None:
    write_bytes(path, json.dumps(entries).encode(), force=True)


def stamp(path: Path) -> str:
    """Changes when the file does. A copy can keep size and mtime, but not ctime."""
    try:
        status = path.stat()
    except OSError:
        return f"{path.absolute()} is missing"
    return f"{path.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
