"""Imports a user's own code from `package.module:name`, as they typed it."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rdfs.core.errors import UsageError, first_line, require


def is_reference(text: str) -> bool:
    return re.fullmatch(r"[^\W\d][\w.]*:[^\W\d]\w*", text) is not None


def import_reference(reference: str) -> Callable[..., Any]:
    """The callable that `reference` names. The working folder is searched too."""
    require(is_reference(reference), f"{reference!r} is not of the form package.module:name")
    module, _, name = reference.partition(":")
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot import {reference}: {first_line(error)}") from error
    finally:
        sys.path.remove(folder)
    require(callable(found), f"{reference} is not a function or a class")
    return found


def first_line_of_docstring(definition: object) -> str:
    """What `rdfs list` says of a class or a function."""
    return (inspect.getdoc(definition) or "").partition("\n")[0]
