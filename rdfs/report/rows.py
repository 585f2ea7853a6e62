"""Small queries on a table of rows."""

from collections.abc import Iterable
from typing import Any

Row = dict[str, Any]


def where(rows: Iterable[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def only(rows: Iterable[Row], **wanted: Any) -> Row:
    (row,) = where(rows, **wanted)
    return row


def distinct(rows: Iterable[Row], *keys: str) -> list[Any]:
    """The values of one column, or tuples of several, in order of first appearance."""
    values = dict.fromkeys(tuple(row[key] for key in keys) for row in rows)
    return [value if len(keys) > 1 else value[0] for value in values]


def flatten(row: Row) -> Row:
    """A rate becomes columns of its own: `fooled`, `fooled_low`, `fooled_high` and so on."""
    flat: Row = {}
    for key, value in row.items():
        parts = value if isinstance(value, dict) else {"value": value}
        flat |= {key if name == "value" else f"{key}_{name}": part for name, part in parts.items()}
    return flat
