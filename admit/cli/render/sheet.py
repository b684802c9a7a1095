"""Rows whose columns are known only once they are read: sorting them, and printing them."""

import csv
import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from admit.errors import BadRequest
from admit.util.text import choose_from, printable, quoted, spreadsheet_text

Row = Mapping[str, Any]
_WIDEST_CELL = 40
_NO_WRAPPING = 1 << 20


def order_by(typed: str | None, columns: Sequence[str], rows: Sequence[Row]) -> list[int]:
    """The rows' indices by a column, or backwards for `-COLUMN`. Numbers always come first."""
    if typed is None:
        return list(range(len(rows)))
    key = typed.strip().removeprefix("-")
    like_it = (c for c in columns if c.casefold() == key.casefold())
    if not (column := key if key in columns else next(like_it, None)):
        raise BadRequest(
            f"--sort: there is no column {quoted(key)}", choose_from(key, columns[:30])
        )
    cells = [row.get(column) for row in rows]
    numbers = {i: n for i, cell in enumerate(cells) if (n := _number(cell)) is not None}
    texts = {
        i: _text(cell) for i, cell in enumerate(cells) if cell is not None and i not in numbers
    }
    backwards = typed.strip().startswith("-")
    return [
        *sorted(numbers, key=numbers.__getitem__, reverse=backwards),
        *sorted(texts, key=texts.__getitem__, reverse=backwards),
        *(index for index, cell in enumerate(cells) if cell is None),
    ]


def print_csv(columns: Sequence[str], rows: Sequence[Row]) -> None:
    def cell(value: Any) -> str:
        text = "" if value is None else _text(value)
        return printable(text) if _number(value) is not None else spreadsheet_text(text)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)


def print_table(columns: Sequence[str], rows: Sequence[Row], whole: Sequence[str]) -> None:
    """A line for each row, however long. Only cells in the `whole` columns are never cut short."""
    from admit.cli.render.columns import Columns, Lines
    from admit.cli.render.tables import show

    def cell(row: Row, column: str) -> str:
        value = row.get(column)
        text = "-" if value is None else f"{value:.6g}" if type(value) is float else _text(value)
        is_long = len(text) > _WIDEST_CELL and column not in whole
        return f"{text[: _WIDEST_CELL - 3]}..." if is_long else text

    headings = list(map(printable, columns))
    numeric = (all(_number(row.get(c) or 0) is not None for row in rows) for c in columns)
    table = Columns(
        *headings, right=[h for h, is_so in zip(headings, numeric, strict=True) if is_so]
    )
    for row in rows:
        table.add_plain(*(cell(row, column) for column in columns))
    show(lambda: Lines(lambda _: table.lines(_NO_WRAPPING)))


def _number(value: Any) -> float | None:
    """A number, or text that is one. NaN has no place in an order, so it counts as text."""
    try:
        return None if math.isnan(number := float(value)) else number
    except (TypeError, ValueError, OverflowError):
        return None


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
