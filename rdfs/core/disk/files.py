"""Plain files: writes that are whole or absent, CSV and JSON, and the text that people write."""

import csv
import io
import json
import math
import os
import secrets
import tomllib
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rdfs.core.errors import InputError, UsageError, require

MAX_TEXT_MEGABYTES = 16

PathLike = str | os.PathLike[str]


def safe_name(text: str) -> str:
    """Text as part of a file name on any system."""
    return quote(text.replace(":", "_"), safe="@=+ ").replace(" ", "+")


def check_writable(path: PathLike, *, force: bool) -> None:
    """Fail now, before the work, if `path` could not be written afterwards."""
    path = Path(path).absolute()
    require(not path.is_dir(), f"{path} is a folder; give a file name")
    # Resolved, as `new/../file` does not exist until the folder `new` has been made.
    if os.path.lexists(os.path.realpath(path)) and not force:
        raise UsageError(f"{path} exists; choose another name, or replace it with --force")
    folder = next(parent for parent in path.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {path}: {folder} is not a writable folder")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal, such as a full disk, into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def write_bytes(path: PathLike, data: bytes, *, force: bool, secret: bool = False) -> None:
    """Write atomically. A secret file has mode 0600 from its first byte."""
    path = Path(path)
    check_writable(path, force=force)
    partial = path.with_name(_partial_name(path, secrets.token_hex(8)))
    mode = 0o600 if secret else 0o666
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            # Another process may have made the file while this one waited for the disk.
            check_writable(path, force=force)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def remove_partial_files(path: Path) -> None:
    """What killed writers left of one file, or of all in a folder. The caller must hold a lock."""
    folder, pattern = (path, ".*.rdfs-partial")
    if not path.is_dir():
        folder, pattern = path.parent, _partial_name(path, "*")
    for partial in folder.glob(pattern):
        with writing(partial):
            partial.unlink(missing_ok=True)


def _partial_name(path: Path, token: str) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-{token}.rdfs-partial"


def encode_text(text: str) -> bytes:
    # A file name need not be valid Unicode.
    return text.encode(errors="backslashreplace")


def write_csv(path: PathLike, rows: Iterable[Mapping[str, Any]], *, force: bool) -> None:
    write_bytes(path, encode_csv(rows), force=force)


def encode_csv(rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Rows that share their keys. Text that a spreadsheet would run gets a leading `'`."""
    text = io.StringIO()
    writer = csv.writer(text)
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(row)
        writer.writerow(_as_cell(value) for value in row.values())
    return encode_text(text.getvalue())


def _as_cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    if isinstance(value, float):
        return f"{value:.7g}" if math.isfinite(value) else ""
    return value


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: NaN and infinity become null."""
    plain = json.loads(json.dumps(value, default=os.fspath), parse_constant=lambda _: None)
    return json.dumps(plain, indent=indent)


def read_text(path: PathLike, megabytes: int = MAX_TEXT_MEGABYTES) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(megabytes * 10**6 + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, or CSV UTF-8") from None
    if len(text) > megabytes * 10**6:
        raise InputError(f"cannot read {path}: it is larger than the limit of {megabytes} MB")
    return text


def read_toml(path: PathLike) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = "; put a Windows path in 'single quotes'" if "\\" in text else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from None
