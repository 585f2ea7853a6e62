"""Writes docs/api.md from the docstrings. A test fails if the page is out of date.

python scripts/docs/api_reference.py
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rdfs

PAGE = Path(__file__).resolve().parents[2] / "docs" / "api.md"
_OPENING = """# API reference

This page is written from the docstrings by `python scripts/docs/api_reference.py`.
"""


def public_names() -> Iterator[tuple[str, Any]]:
    seen = set()
    for package in (rdfs, rdfs.attacks, rdfs.models, rdfs.theory):
        for name in sorted(package.__all__, key=str.lower):  # type: ignore[attr-defined]
            value = getattr(package, name)
            if (inspect.isclass(value) or inspect.isfunction(value)) and value not in seen:
                seen.add(value)
                yield f"{package.__name__}.{name}", value


def call_of(name: str, value: Any) -> str:
    """Its signature without the types, which the docstring gives in words."""
    if inspect.isclass(value) and (issubclass(value, Exception) or inspect.isabstract(value)):
        return f"class {name}"
    bare = inspect.Parameter.empty
    parameters = [p.replace(annotation=bare) for p in inspect.signature(value).parameters.values()]
    call = re.sub(r"<[^>]*>", "...", f"{name}{inspect.Signature(parameters)}")
    return textwrap.fill(call, 96, subsequent_indent="    ")


def as_markdown(docstring: str) -> str:
    text, *sections = re.split(r"^(Args|Attributes|Returns|Example):\n", docstring, flags=re.M)
    parts = [" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n")]
    for heading, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if heading == "Example":
            parts.append(f"```pycon\n{body}\n```")
        elif heading == "Returns":
            parts.append(f"**Returns.** {' '.join(body.split())}")
        else:
            entries = (
                " ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body)
            )
            lines = (f"- `{names}`: {meaning}" for names, _, meaning in entries)
            parts += [f"**{heading.replace('Args', 'Arguments')}**", "\n".join(lines)]
    return "\n\n".join(parts)


def page() -> str:
    parts = [_OPENING]
    for name, value in public_names():
        text = as_markdown(inspect.getdoc(value) or "")
        parts.append(f"## {name}\n\n```text\n{call_of(name, value)}\n```\n\n{text}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
