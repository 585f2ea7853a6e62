"""Progress bars and notices. Both go to standard error, so results can be piped."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

log = logging.getLogger("rdfs")


def progress(items: Iterable[Any] | None, label: str, unit: str, **options: Any) -> Any:
    """A bar that shows only on a terminal, and only for work that takes a while."""
    return tqdm(items, desc=label, unit=unit, disable=None, leave=False, delay=1, **options)
