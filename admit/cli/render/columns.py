"""Aligned columns for tens of thousands of rows, which would take rich's `Table` many seconds."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.style import Style

from admit.util.text import printable

Piece = tuple[str, str]
"""Text and its style."""
Line = list[Piece]

_GAP = "  "
_NARROWEST_PROSE = 24
_INDENT = 4


class Columns:
    """Short cells, then a last column of prose that wraps.

    In a narrow terminal the `spare` columns go, in that order, until the prose has
    `narrowest_prose`. If it is still cramped, it moves to lines of its own.
    """

    def __init__(
        self,
        *headings: str,
        right: Collection[str] = (),
        spare: Sequence[str] = (),
        narrowest_prose: int | None = None,
    ) -> None:
        self._headings, self._right, self._spare = headings[:-1], right, spare
        self._narrowest_prose = narrowest_prose or _NARROWEST_PROSE
        self._rows: list[tuple[Sequence[Piece], Sequence[Line]]] = []
        self.add([(heading, "bold") for heading in self._headings], [[(headings[-1], "bold")]])

    def add(self, cells: Sequence[Piece], prose: Sequence[Line]) -> None:
        """With no cells, the prose runs across the whole row."""
        self._rows.append(([(printable(text), style) for text, style in cells], prose))

    def add_plain(self, *texts: str) -> None:
        """A row with no styles. The last text is its prose."""
        self.add([(text, "") for text in texts[:-1]], [[(texts[-1], "")]])

    def __rich__(self) -> "Lines":
        return Lines(self.lines)

    def lines(self, width: int) -> Iterator[Line]:
        columns = zip(*(cells for cells, _ in self._rows if cells), strict=True)
        widths = dict(enumerate(max(map(_width, {text for text, _ in c})) for c in columns))
        for heading in self._spare:
            if width - _span(widths.values()) < self._narrowest_prose:
                del widths[self._headings.index(heading)]
        start = _span(widths.values())
        beside = width - start >= _NARROWEST_PROSE
        start = start if beside else _INDENT
        margin: Line = [(" " * start, "")]
        for number, (cells, prose) in enumerate(self._rows):
            if not cells:
                yield from (line for words in prose for line in wrap(words, width))
                continue
            row = [self._padded(column, size, cells[column]) for column, size in widths.items()]
            rest = [line for words in prose for line in wrap(words, width - start)]
            yield row + rest.pop(0) if beside and rest else row
            if number:  # a heading means nothing under the others
                yield from (margin + line for line in rest)

    def _padded(self, column: int, size: int, cell: Piece) -> Piece:
        text, style = cell
        padding = " " * (size - _width(text))
        return (
            padding + text if self._headings[column] in self._right else text + padding
        ) + _GAP, style


class Lines:
    """Lines for rich to print, which `lay_out` makes for the width of the console.

    In a terminal `fit` makes them instead, if given, for its width and height.
    """

    def __init__(
        self,
        lay_out: Callable[[int], Iterable[Line]],
        fit: Callable[[int, int], Iterable[Line]] | None = None,
    ) -> None:
        self._lay_out, self._fit = lay_out, fit

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        coloured = console.is_terminal or console.record
        if self._fit and console.is_terminal:
            lines = self._fit(options.max_width, console.height)
        else:
            lines = self._lay_out(options.max_width)
        for line in lines:
            if coloured:
                yield from (Segment(text, Style.parse(style)) for text, style in line)
                yield Segment.line()
            else:
                yield Segment("".join([text for text, _ in line]) + "\n")


def wrap(pieces: Line, width: int) -> Iterator[Line]:
    """Join pieces by spaces. One is broken only if no line could hold it."""
    line: Line = []
    room = width = max(width, 2)
    for text, style in pieces:
        text = printable(text)
        for part in [text] if _width(text) <= width else _words(text, width):
            if line and _width(part) >= room:
                yield line
                line, room = [], width
            line.append((f" {part}" if line else part, style))
            room -= _width(line[-1][0])
    yield line


def _words(text: str, width: int) -> Iterator[str]:
    for word in text.split():
        yield from chop_cells(word, width)


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _span(widths: Collection[int]) -> int:
    return sum(widths) + len(_GAP) * len(widths)
