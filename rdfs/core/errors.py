"""The errors that a user can mend. Each message is one line: the cause, then the mend."""

import difflib
from collections.abc import Iterable, Mapping

_OUT_OF_MEMORY = (
    "MemoryError",
    "out of memory",
    "can't allocate memory",  # torch on a CPU
    "Insufficient memory",  # OpenCV
    "bad_alloc",
    "_ALLOC_FAILED",  # cuBLAS and cuDNN
    "_ALLOCATION_FAILED",  # cuDNN 9
    "Invalid buffer size",  # MPS
)


class RdfsError(Exception):
    """Base of every error that rdfs raises on purpose."""


class UsageError(RdfsError, ValueError):
    """A name, setting or argument is wrong."""


class InputError(RdfsError):
    """A file or folder cannot be read, used or written."""


class ModelError(RdfsError):
    """A network does not behave as the job needs."""


class NoGradientError(ModelError):
    """A gradient attack cannot work on this network."""


class NotANumberError(ModelError):
    """A network's output holds NaN."""


def require(condition: object, message: str) -> None:
    """Raise `UsageError(message)` unless the condition holds."""
    if not condition:
        raise UsageError(message)


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> str:
    """The message for a misspelt name, with the nearest right one."""
    choices = list(choices)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return f"unknown {kind} {name!r}; {hint}choices: {', '.join(choices)}"


def look_up[T](kind: str, name: str, registry: Mapping[str, T]) -> T:
    """`registry[name]`, or a `UsageError` that lists the choices."""
    if not (isinstance(name, str) and name in registry):
        raise UsageError(unknown_name(kind, str(name), registry))
    return registry[name]


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """Few libraries raise an error of its own class for this, so their words have to tell."""
    words = f"{type(error).__name__} {error}"
    return any(phrase in words for phrase in _OUT_OF_MEMORY)
