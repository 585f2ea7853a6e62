"""Keeps each finished step under a hash of its inputs, so a rerun redoes only what changed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from rdfs.core.disk.tensor_files import fingerprint, read_tensors, write_tensors
from rdfs.core.errors import InputError
from rdfs.core.progress import log

# Raise this when a change to rdfs alters what a step computes.
_REVISION = 6


@dataclass
class ResultCache:
    """A folder of tensor files, each named by the inputs of the step that made it."""

    folder: Path
    _may_compute: bool = True

    @contextmanager
    def read_only(self) -> Iterator[None]:
        """Inside, every step must have been done before."""
        self._may_compute = False
        try:
            yield
        finally:
            self._may_compute = True

    def path(self, kind: str, *inputs: object) -> Path:
        return self.folder / f"{kind}-{fingerprint(_REVISION, *inputs)}.safetensors"

    def tensors(
        self, path: Path, doing: str, compute: Callable[[], Mapping[str, Tensor]]
    ) -> dict[str, Tensor]:
        """What `path` holds. It is computed first if it is missing or damaged."""
        with suppress(InputError):
            return read_tensors(path)[0]
        assert self._may_compute, f"no job made {path.name}"
        if doing:
            log.info("%s", doing)
        write_tensors(path, compute(), {"step": doing}, force=True)
        return read_tensors(path)[0]
