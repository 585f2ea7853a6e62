"""What a study found, as tables of rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rdfs.data import Patches

Row = dict[str, Any]


@dataclass
class Results:
    """`tables` go to results.json and CSV, `samples` only to CSV, `examples` only to the page."""

    about: dict[str, Any]
    tables: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    samples: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    examples: list[Row] = field(default_factory=list)


def sample_rows(shared: Row, patches: Patches, **columns: Iterable[Any]) -> Iterator[Row]:
    """A row for each patch: `shared`, where the patch lies, and its value in each column."""
    top, left = patches.corners.T
    table = {"image": patches.names, "top": top, "left": left, "label": patches.labels, **columns}
    for values in zip(*(np.asarray(column).tolist() for column in table.values()), strict=True):
        yield shared | dict(zip(table, values, strict=True))
