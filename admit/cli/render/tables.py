"""Printing tables and lines, to a terminal or a pipe."""

import time
from collections.abc import Callable

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.segment import SegmentLines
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


def line(text: str, style: str = "") -> Text:
    """A line of text, in which nobody's words are read as markup."""
    return Text(printable(text), style)
