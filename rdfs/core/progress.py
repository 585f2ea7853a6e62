"""Progress bars and notices. Both go to standard error, so results can be piped."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm.auto import tqdm

log = logging.getLogger("rdfs")
_said: ContextVar[set[str] | None] = ContextVar("said", default=None)


def progress(items: Iterable[Any] | None, label: str, unit: str, **options: Any) -> Any:
    """A bar that shows only on a terminal, and only for work that takes a while."""
    # The bars of several ranks would overwrite each other.
    disabled = None if os.environ.get("RANK", "0") == "0" else True
    return tqdm(items, desc=label, unit=unit, disable=disabled, leave=False, delay=1, **options)


def going_on_without(feature: str, cause: str) -> None:
    """Says that a way to go faster has failed: once, however many steps of a job meet that."""
    said = _said.get()
    if said is None or feature not in said:
        log.warning("going on without %s, which failed here: %s", feature, cause)
    if said is not None:
        said.add(feature)


@contextmanager
def one_job() -> Iterator[None]:
    """What runs inside counts as one job for `going_on_without`."""
    token = _said.set(set() if _said.get() is None else _said.get())
    try:
        yield
    finally:
        _said.reset(token)
