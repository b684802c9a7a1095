"""What the columns of `admit results` are called, and which of their cells are numbers."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from admit.errors import BadRequest
from admit.util.text import choose_from, printable, quoted

_MOST_OFFERED = 30


def flattened(record: Mapping[str, Any] | None, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested object, under a name such as `eval.accuracy`."""
    for key, value in (record or {}).items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def as_number(cell: Any) -> float | None:
    """A number, or text that is one. NaN has no place in an order, so it counts as text."""
    try:
        return None if math.isnan(number := float(cell)) else number
    except (TypeError, ValueError, OverflowError):
        return None


def columns_meant(flag: str, lists: Iterable[str], columns: Collection[str]) -> list[str]:
    """The columns that a flag's lists name, in any letter case. `eval` names all of `eval.*`."""
    names = (name.strip() for text in lists for name in text.split(","))
    found = [column for name in names if name for column in _named(flag, name, columns)]
    if not found:
        raise BadRequest(f"{flag}: the list is empty", _fix("", columns))
    return list(dict.fromkeys(found))


def column_meant(flag: str, name: str, columns: Collection[str]) -> str:
    if len(found := _named(flag, name.strip(), columns)) > 1:
        raise BadRequest(f"{flag}: {quoted(name)} is several columns", _fix("", found))
    return found[0]


def _named(flag: str, name: str, columns: Collection[str]) -> list[str]:
    if name in columns:
        return [name]
    folded = name.casefold()
    found = [column for column in columns if column.casefold() == folded]
    if found := found or [c for c in columns if c.casefold().startswith(f"{folded}.")]:
        return found
    raise BadRequest(f"{flag}: there is no column {quoted(name)}", _fix(name, columns))


def _fix(name: str, columns: Collection[str]) -> str:
    return printable(choose_from(name, columns, _MOST_OFFERED))
