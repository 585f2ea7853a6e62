"""Keeps each finished step under a hash of its inputs, so a rerun redoes only what changed."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from rdfs.disk.tensor_files import fingerprint, read_tensors, write_tensors
from rdfs.errors import InputError
from rdfs.progress import log

# Raise this when a change to rdfs alters what a step computes.
_REVISION = 3


@dataclass(frozen=True)
class Steps:
    folder: Path

    def path(self, kind: str, *inputs: object) -> Path:
        return self.folder / f"{kind}-{fingerprint(_REVISION, *inputs)}.safetensors"

    def tensors(
        self, path: Path, doing: str, compute: Callable[[], Mapping[str, Tensor]]
    ) -> dict[str, Tensor]:
        """What `path` holds. It is computed first if it is missing or damaged."""
        with suppress(InputError):
            return read_tensors(path)[0]
        if doing:
            log.info("%s", doing)
        write_tensors(path, compute(), {"step": doing}, force=True)
        return read_tensors(path)[0]
