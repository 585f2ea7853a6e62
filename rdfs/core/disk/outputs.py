"""The guard on outputs. A run replaces only what it wrote or `force` allows, and never an input."""

import hashlib
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rdfs.core.disk.files import (
    PathLike,
    check_writable,
    remove_partial_files,
    write_bytes,
    writing,
)
from rdfs.core.disk.journal import extend_journal, read_journal, replace_journal
from rdfs.core.errors import InputError, UsageError

# A journal in each output folder. It maps "HASH SIZE NAME" of each file that rdfs wrote there to
# the run that may still replace it.
LEDGER = ".rdfs-outputs"
_UNFINISHED = ".unfinished-"


def check_outputs(paths: Iterable[PathLike], inputs: Iterable[PathLike], *, force: bool) -> None:
    """Fail now, before the work, if these files may not be written afterwards."""
    paths = list(paths)
    _refuse_inputs(paths, inputs)
    for path in paths:
        check_writable(path, force=force)


def _refuse_inputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    existing = {file: path for path in outputs if (file := _inode(path))}
    for path in inputs if existing else ():
        if (file := _inode(path)) in existing:
            raise UsageError(
                f"the output {existing[file]} would replace the input {path}; choose another output"
            )


def _inode(path: PathLike) -> tuple[int, int] | None:
    """Equal for all links to a file, and for all spellings of its path."""
    try:
        status = Path(path).resolve().stat()
    except (OSError, RuntimeError):
        return None
    return status.st_dev, status.st_ino


class OutputFolder:
    """Writes a run's files, and notes each in the folder's ledger.

    Args:
        run: a fingerprint of the job. The same job may replace the files that it wrote before, if
            nobody has changed them. `None` stands for any job that was cut short.
        force: whether other files may be replaced; `None` for a command that has no `--force`.
    """

    def __init__(self, path: Path, run: str | None, *, force: bool | None) -> None:
        self.path, self.run, self.force = path, run, force
        self.ledger = read_journal(path / LEDGER)
        self._written: dict[str, str] = {}

    @property
    def state(self) -> Path:
        """A folder for what the run has done so far."""
        return self.path / f"{_UNFINISHED}{self.run}"

    def check(self, names: Collection[str], inputs: Iterable[PathLike] = ()) -> None:
        """Fail unless the run may write the files of these names."""
        _refuse_inputs((self.path / name for name in names), inputs)
        for name in names:
            path, may_replace = self.path / name, self.force or self.owns(name)
            if self.force is None and path.is_file() and not may_replace:
                raise UsageError(
                    f"this run would replace {path}, which it did not write or which has been "
                    "changed; move that file, or choose another folder"
                )
            check_writable(path, force=may_replace)

    def owns(self, name: str) -> bool:
        """Whether the file is just as this run wrote it."""
        if not (self.ledger and (self.path / name).is_file()):
            return False
        writer = self.ledger.get(_entry(name, (self.path / name).read_bytes()))
        return writer is not None and self.run in (None, writer)

    def claim(self, name: str, data: bytes) -> None:
        """Note that the file of this name is the run's own, as long as it holds `data`."""
        entry = self._written[name] = _entry(name, data)
        self.ledger[entry] = self.run
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        extend_journal(self.path / LEDGER, {entry: self.run})

    def write(self, name: str, data: bytes, *, secret: bool = False) -> None:
        self.check([name])
        # In this order, a kill leaves no file of the run's that it would not know again.
        self.claim(name, data)
        write_bytes(self.path / name, data, force=True, secret=secret)

    def remove(self, name: str) -> None:
        """Delete a file if it is the run's own."""
        if self.owns(name):
            with writing(self.path / name):
                (self.path / name).unlink()

    def names(self) -> set[str]:
        return {_name_in(entry) for entry in self.ledger}

    def close(self, *, keep_ownership: bool = False) -> None:
        """Tidy the ledger. The finished files now need `force`, unless the run keeps them."""
        current = {
            entry: run if keep_ownership or run != self.run else None
            for entry, run in sorted(self.ledger.items())
            if self._written.get(_name_in(entry), entry) == entry
            and (self.path / _name_in(entry)).exists()
        }
        if self.ledger:
            replace_journal(self.path / LEDGER, current)


def _entry(name: str, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:16]} {len(data)} {name}"


def _name_in(entry: str) -> str:
    return entry.split(" ", 2)[-1]


def outputs_in(folder: Path) -> set[Path]:
    """The files that rdfs wrote into this output folder, and that still have their size."""
    found = set()
    for entry in read_journal(folder / LEDGER):
        with suppress(OSError, ValueError):
            _, size, name = entry.split(" ", 2)
            if (folder / name).stat().st_size == int(size):
                found.add(folder / name)
    return found


@contextmanager
def reserved(
    folder: Path, names: Collection[str], run: str, *, force: bool, inputs: Iterable[PathLike] = ()
) -> Iterator[OutputFolder]:
    """Gives a run the files of these names to itself. After a kill, the same run continues."""
    with exclusive_folder(folder):
        outputs = OutputFolder(folder, run, force=force)
        outputs.check(names, inputs)
        with writing(outputs.state):
            outputs.state.mkdir(exist_ok=True)
        for parent in {folder, outputs.state, *((folder / name).parent for name in names)}:
            remove_partial_files(parent)
        yield outputs
        outputs.close()
        with suppress(OSError):
            shutil.rmtree(outputs.state)


def exclusive_folder(folder: Path) -> AbstractContextManager[None]:
    return _exclusive(folder, folder / ".rdfs-lock")


@contextmanager
def resumable_file(path: Path) -> Iterator[Path]:
    """Keeps other runs from a file that takes long to make. Yields the place for its state."""
    state = path.with_name(f"{path.name}.resume")
    with _exclusive(path, path.with_name(f".{path.name}.lock")):
        remove_partial_files(path)
        remove_partial_files(state)
        yield state


@contextmanager
def _exclusive(output: Path, lock_file: Path) -> Iterator[None]:
    """Refuses a second run. The system frees the lock when its process dies."""
    lock_file = lock_file.resolve()
    lock = FileLock(lock_file)
    with writing(output):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"another run is writing to {output}; wait for it, or choose another output"
            ) from None
    try:
        yield
    finally:
        # From 3.21, filelock refuses a file that was deleted while it took the lock.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
