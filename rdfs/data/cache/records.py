"""What is read of each photo: a record of JSON, and pixels in one long file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from rdfs.core.compute.parallel import parallel_map
from rdfs.core.progress import progress
from rdfs.imaging.images import Pixels, memory_share

Record = dict[str, Any]


class Reader(NamedTuple):
    """`read` gives JSON and the pixels that go with it. A record with an "error" is not kept."""

    read: Callable[[], tuple[Record, Sequence[Pixels]]]
    decodes: Sequence[Path] = ()


class Loaded(NamedTuple):
    """Each record's pixels lie in `pixels` from its "start" to its "end"."""

    records: dict[str, Record]
    pixels: Pixels


def append_pixels(
    file: BinaryIO, readers: Mapping[str, Reader], label: str, times: int = 1
) -> Iterator[tuple[str, Record]]:
    results = parallel_map(
        lambda reader: reader.read(),
        readers.values(),
        times=times,
        share_of=lambda reader: memory_share(*reader.decodes),
    )
    for key, (record, stacks) in zip(
        readers, progress(results, label, "image", total=len(readers)), strict=True
    ):
        start = file.tell()
        file.writelines(np.ascontiguousarray(stack).reshape(-1).data for stack in stacks)
        yield key, record | {"start": start, "end": file.tell()}
