"""Small pieces of the sentences that admit says."""

import re
from collections.abc import Callable, Iterable

_ESCAPE = r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\))"

Say = Callable[[str], None]
"""Where a line for the user goes: stderr in the command, the `admit` logger in the library."""


def say_nothing(message: str) -> None:
    """A `Say` for callers with no one to tell."""


def printable(text: str) -> str:
    """Spell out control characters, so that other people's text can't steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plain_lines(output: bytes, longest: int) -> list[str]:
    """A program's lines, which can't steer a terminal. A progress bar is as it was last drawn."""
    text = re.sub(_ESCAPE, "", output.decode(errors="replace"))
    lines = (line.rstrip().rpartition("\r")[2].expandtabs() for line in text.split("\n"))
    return [printable(line[:longest]) for line in lines if line]


def spreadsheet_text(text: str) -> str:
    """Text for a CSV cell, which no spreadsheet runs as a formula. Some split cells at `;`."""
    parts, risky = printable(text).split(";"), ("=", "+", "-", "@")
    return ";".join("'" * part.lstrip(' "').startswith(risky) + part for part in parts)


def quoted(value: object) -> str:
    """A user's value as an error message repeats it: quoted, on one line and short."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def choose_from(word: str, choices: Iterable[str], most: int | None = None) -> str:
    """The fix for a word that is none of `choices`. It lists only the first `most` of them."""
    import difflib

    choices = list(choices)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f"did you mean {close[0]}?"
    return f"use one of {', '.join(choices[:most])}"
