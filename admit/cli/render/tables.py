"""Printing tables. Every cell is a `Text`, so nobody's words are read as markup."""

import time
from collections.abc import Callable, Sequence

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.segment import SegmentLines
from rich.table import Table
from rich.text import Text

from admit.util.text import printable


def show(render: Callable[[], RenderableType], every: float = 0) -> None:
    """Print once or, given an interval, again and again."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console = Console(highlight=False, width=1000)  # a pipe gets whole lines
    if every and console.is_terminal:
        with Live(_Screenful(render()), console=console, auto_refresh=False, screen=True) as live:
            while True:
                live.refresh()
                time.sleep(every)
                live.update(_Screenful(render()))
    while True:
        with console.capture() as capture:
            console.print(render(), crop=False)
        text = "\n".join(line.rstrip() for line in capture.get().splitlines())
        print(text.encode(console.encoding, "replace").decode(console.encoding), flush=True)
        if not every:
            return
        time.sleep(every)
        print()


class _Screenful:
    """As many lines as the screen holds. If there are more, the last says how many."""

    def __init__(self, content: RenderableType) -> None:
        self._content = content

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self._content, options.reset_height(), pad=False)
        shown = len(lines) if len(lines) <= console.height else console.height - 1
        yield SegmentLines(lines[:shown], new_lines=True)
        if more := len(lines) - shown:
            sign = f"... {more} more lines; enlarge the terminal, or ask for less"
            yield Text(sign, "reverse", no_wrap=True, overflow="crop")


def new_table(*headings: str, right: Sequence[str] = (), folding: Sequence[str] = ()) -> Table:
    """Only the `folding` columns give way in a narrow terminal."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        justify = "right" if heading in right else "left"
        table.add_column(heading, justify=justify, no_wrap=heading not in folding, overflow="fold")  # type: ignore[arg-type]
    return table


def cell(text: str | None, style: str = "") -> Text:
    return Text(printable(text) if text is not None else "-", style)
