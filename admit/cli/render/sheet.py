"""Rows whose columns are known only once they are read: sorting them, and printing them."""

import csv
import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from admit.model.code import some_of
from admit.sweep.cells import as_number, column_meant
from admit.util.text import printable, spreadsheet_text

if TYPE_CHECKING:
    from admit.cli.render.columns import Line

Row = Mapping[str, Any]
_WIDEST_CELL, _NARROWEST_CUT = 40, 20
_GAP = 2


def sorted_by(typed: str | None, columns: Collection[str]) -> list[str]:
    """The column that `--sort` names, if any."""
    return [] if typed is None else [column_meant("--sort", typed.strip().lstrip("-"), columns)]


def order_by(typed: str | None, columns: Collection[str], rows: Sequence[Row]) -> list[int]:
    """The rows' indices by a column, or backwards for `-COLUMN`. Numbers always come first."""
    if typed is None:
        return list(range(len(rows)))
    (column,) = sorted_by(typed, columns)
    cells = [row.get(column) for row in rows]
    numbers = {i: n for i, cell in enumerate(cells) if (n := as_number(cell)) is not None}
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
        return printable(text) if as_number(value) is not None else spreadsheet_text(text)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows([cell(row.get(column)) for column in columns] for row in rows)


def print_table(
    columns: Sequence[str],
    rows: Sequence[Row],
    whole: Collection[str] = (),
    by_importance: Sequence[str] = (),
    uncut: Collection[str] = (),
) -> None:
    from admit.cli.render.columns import Lines
    from admit.cli.render.tables import show

    table = Table(columns, rows, whole, by_importance, uncut)
    show(lambda: Lines(lambda _: table.lines(None), lambda width, _: table.lines(width)))


class Table:
    """A line for each row.

    Long text is cut short: in the `whole` columns only to fit a terminal, and in the `uncut` ones
    never. Where a terminal is too narrow even so, the columns that are last `by_importance` go.
    """

    def __init__(
        self,
        columns: Sequence[str],
        rows: Sequence[Row],
        whole: Collection[str],
        by_importance: Sequence[str],
        uncut: Collection[str],
    ) -> None:
        from rich.cells import cell_len

        self._texts = {c: [printable(c), *(_shown(row.get(c)) for row in rows)] for c in columns}
        self._numeric = {c for c in columns if all(_is_numeric(row.get(c)) for row in rows)}
        widths = {c: max(map(cell_len, set(texts))) for c, texts in self._texts.items()}
        self._uncut = {*uncut, *self._numeric}
        self._widths = {c: w if c in whole else min(w, _WIDEST_CELL) for c, w in widths.items()}
        self._by_importance = [c for c in dict.fromkeys([*by_importance, *columns]) if c in widths]

    def lines(self, terminal_width: int | None) -> "Iterator[Line]":
        from admit.cli.render.columns import wrap

        widths = self._fitted(terminal_width) if terminal_width else self._widths
        cells = [
            [_padded(text, widths[column], column in self._numeric) for text in texts]
            for column, texts in self._texts.items()
            if column in widths
        ]
        for number, row in enumerate(zip(*cells, strict=True)):
            yield [((" " * _GAP).join(row), "" if number else "bold")]
        if terminal_width and (gone := [c for c in self._by_importance if c not in widths]):
            note = f"no room for {some_of(gone)}; choose with --columns, or pipe to less -S"
            yield from wrap([(note, "dim")], terminal_width)

    def _fitted(self, terminal_width: int) -> dict[str, int]:
        """The width of each column that there is room for."""
        widths: dict[str, int] = {}
        room = terminal_width + _GAP
        for column in self._by_importance:
            width = self._widths[column]
            width = width if column in self._uncut else min(width, _NARROWEST_CUT)
            if width + _GAP > room and widths:
                break
            widths[column], room = width, room - width - _GAP
        for column in widths:
            more = max(min(self._widths[column] - widths[column], room), 0)
            widths[column], room = widths[column] + more, room - more
        return widths


def _is_numeric(value: Any) -> bool:
    return not value or value == "NaN" or as_number(value) is not None


def _shown(value: Any) -> str:
    if value is None or value == "":
        return "-"
    return f"{value:.6g}" if type(value) is float else printable(_text(value))


def _padded(text: str, width: int, is_right: bool) -> str:
    """Text of exactly this width. Longer text loses its middle, as paths differ at their ends."""
    from rich.cells import cell_len, set_cell_size

    if cell_len(text) > width:
        head = (width - 3) // 2
        tail = set_cell_size(text[::-1], width - 3 - head)[::-1]
        text = f"{set_cell_size(text, head)}...{tail}"
    padding = " " * (width - cell_len(text))
    return padding + text if is_right else text + padding


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
