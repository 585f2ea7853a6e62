"""One job's place in the cache: a file of pixels, and a journal of what lies where.

Both only grow, so a changed photo costs one decoding, and a kill costs the last few.
"""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from rdfs.core.compute.distributed import ranks_on_this_machine
from rdfs.core.disk.journal import extend_journal, read_journal
from rdfs.core.errors import InputError
from rdfs.core.progress import log
from rdfs.data.cache.records import Loaded, Reader, Record, append_pixels

_BYTES_BETWEEN_SYNCS, _FILES_BETWEEN_SYNCS = 2**26, 500
_MAX_ENTRIES = 1000


@dataclass(frozen=True)
class Entry:
    folder: Path
    limit: int

    @property
    def pixels(self) -> Path:
        return self.folder / "pixels"

    @property
    def journal(self) -> Path:
        return self.folder / "journal"

    def lock(self) -> FileLock:
        # Deleting a lock file would let two processes in, so the entries share 256 of them.
        return FileLock(self.folder.parent / "locks" / self.folder.name[-2:])

    def _waited_for(self, label: str) -> AbstractContextManager[object]:
        lock = self.lock()
        with suppress(Timeout):
            return lock.acquire(timeout=2)
        log.info("waiting for another process that is %s", label)
        return lock.acquire()

    def read(self, readers: Mapping[str, Reader], max_bytes: int, label: str) -> Loaded:
        with self._waited_for(label):
            records = self._reusable(readers, self.limit - max_bytes)
            try:
                records |= self._add({k: r for k, r in readers.items() if k not in records}, label)
            except (OSError, InputError):
                # A full disk needs the room for the results.
                self._remove()
                raise
            if not self.pixels.stat().st_size:
                return Loaded(records, np.empty(0, np.uint8))
            return Loaded(records, np.asarray(np.memmap(self.pixels, np.uint8, "r")))

    def _add(self, readers: Mapping[str, Reader], label: str) -> dict[str, Record]:
        # The crops are of the user's own photos.
        self.folder.mkdir(0o700, exist_ok=True)
        self.folder.touch()
        records, pending = {}, {}
        with self.pixels.open("ab") as file:
            synced = file.tell()
            # The other ranks wait at the lock, so their cores are free.
            for key, record in append_pixels(file, readers, label, ranks_on_this_machine()):
                records[key] = pending[key] = record
                if (
                    file.tell() - synced >= _BYTES_BETWEEN_SYNCS
                    or len(pending) >= _FILES_BETWEEN_SYNCS
                    or len(records) == len(readers)
                ):
                    self._commit(file, pending)
                    pending, synced = {}, file.tell()
        return records

    def _reusable(self, readers: Mapping[str, Reader], spare_bytes: int) -> dict[str, Record]:
        """The wanted records; or none, if the entry is cut short or mostly out of date."""
        known = read_journal(self.journal)
        wanted = {key: known[key] for key in readers if key in known}
        size = self.pixels.stat().st_size if self.pixels.exists() else 0
        used = sum(record["end"] - record["start"] for record in wanted.values())
        is_complete = all(record["end"] <= size for record in known.values())
        if is_complete and size - used <= min(used, spare_bytes):
            return wanted
        self._remove()
        return {}

    def _commit(self, file: BinaryIO, records: Mapping[str, Record]) -> None:
        # The journal may name only pixels that would outlast a power cut.
        file.flush()
        os.fsync(file.fileno())
        extend_journal(self.journal, {k: r for k, r in records.items() if "error" not in r})
        self._evict_others()

    def _evict_others(self) -> None:
        """Least recently used first. A process that has mapped an entry keeps its pixels."""
        entries = []
        for folder in self.folder.parent.glob("photos-" + 16 * "[0-9a-f]"):
            with suppress(FileNotFoundError):
                size = sum(path.stat().st_size for path in folder.iterdir())
                entries.append((folder.stat().st_mtime_ns, folder, size))
        total, count = sum(size for *_, size in entries), len(entries)
        for _, folder, size in sorted(entries):
            if folder != self.folder and (total > self.limit or count > _MAX_ENTRIES):
                other = Entry(folder, self.limit)
                with suppress(Timeout, OSError), other.lock().acquire(blocking=False):
                    other._remove()
                    total, count = total - size, count - 1

    def _remove(self) -> None:
        # In this order, a kill leaves no record without its pixels.
        self.journal.unlink(missing_ok=True)
        self.pixels.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()
