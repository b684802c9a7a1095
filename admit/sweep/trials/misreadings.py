"""Noticing input that was meant for a shell or another tool, and would be misread here.

Most of it gets a warning and runs as typed, since it may be meant. Only what could never run is
refused.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from admit.errors import BadRequest
from admit.gpu.visible import VISIBLE
from admit.sweep.trials.background import ends_in_the_background
from admit.sweep.trials.grid import Axis, Numbers
from admit.sweep.trials.placeholders import NAME
from admit.util.text import counted, quoted


class _Habit(NamedTuple):
    does: str
    fix: str


_PINS = _Habit(f"sets {VISIBLE}, so trials can collide on a card that is not theirs", "remove that")
_BACKGROUND = _Habit("ends in &", "remove that, since trials run side by side anyway")
_LOOP = _Habit(
    "is part of a loop or a block, but each line runs alone",
    "have the script print its commands, as in `bash make.sh | admit sweep --file -`",
)
_SETUP = _Habit(
    "does nothing for the other lines, since each has a shell of its own",
    "do it before `admit sweep`, or on each line before &&",
)
_ARGUMENTS = _Habit(
    "has arguments and no command", "put the program before each line, or use --table"
)
_ROW = _Habit("looks like a row of a table", "use --table, with {COLUMN} in the command")

# The variable may be set to nothing, or to the lease's own devices.
_PINNED = re.compile(rf"""{VISIBLE}=["']?(?!\$\{{?(?:{VISIBLE}|ADMIT_GPU_UUIDS)\b|-1\b)[^\s"';]""")
_FROM_THE_LEASE = re.compile(rf"""{VISIBLE}=["']?\{{gpu\}}""")
_WHOLE_LINES = {
    _LOOP: r"(?:for|while|until)\b(?!.*\bdone\b)|if\s(?!.*\bfi\b)|case\s(?!.*\besac\b)"
    r"|(?:do|done|then|else|elif|fi|esac|\})(?:[\s;]|$)|[\w ]+(?:\(\))?\s*\{$",
    _SETUP: r"(?:(?:cd|export|source|\.|set|unset|module|ml|conda activate|mamba activate)\s[^;&|]*"
    r"""|wait|\w+=(?:"[^"]*"|'[^']*'|\([^)]*\)|[^\s;&|]*));?$""",
    _ARGUMENTS: r"--?[A-Za-z]|[+~]*[A-Za-z_][\w.]*=[^\s;&|`$]*(?:\s+[+~]*[\w.]+=[^\s;&|`$]*)+$",
    _ROW: r"""[^\s=;&|/{$(]*,|[-+.\d][-+.\deE]*[;\t]""",
}
_WHOLE_LINE = re.compile("|".join(f"({pattern})" for pattern in _WHOLE_LINES.values()))
_HEADINGS = re.compile(r'"?(\w+)[\w. "-]*(?:[;\t][\w. "-]+)+$')

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LIKE_A_LIST = re.compile(
    rf"{_NUMBER}(?:[\s;|]+{_NUMBER})+|[^\n]*\n.*|\{{[^{{}}:]*,[^{{}}:]*\}}|(?:choice|glob)\(.*\)",
    re.S,
)
_LIKE_A_RANGE = re.compile(
    r"\{-?\w+\.\.-?\w+(?:\.\.\d+)?\}|\d+:\d+(?::\d+)?|\$?\(seq .*\)"
    r"|(?:np\.|numpy\.)?(?:range|arange|linspace|logspace|interval)\(.*\)"
)
_DASHED = re.compile(r"(\d{1,18})\s*[-\u2013]\s*(\d{1,18})")
_ONE_VALUE_OF_MANY = re.compile(r"\[.*,.*\]|\(.*,.*\)|.*[\s;].*")


class LineChecker:
    """Counts the habits in a file of commands, to give one warning for each."""

    def __init__(self, name: str) -> None:
        self._name, self._total = name, 0
        self._counts: Counter[_Habit] = Counter()
        self._first_line: dict[_Habit, int] = {}

    def check(self, number: int, command: str) -> None:
        self._total += 1
        for habit in self._habits_in(command):
            self._counts[habit] += 1
            self._first_line.setdefault(habit, number)

    def warnings(self) -> Iterator[str]:
        """Raises if no line is a command."""
        for habit, count in self._counts.items():
            if count == self._total and habit in (_ARGUMENTS, _ROW):
                raise BadRequest(f"each line of {self._name} {habit.does}", habit.fix)
        for habit, count in self._counts.items():
            more = f" (like {counted(count - 1, 'other')})" * (count > 1)
            yield f"line {self._first_line[habit]} of {self._name}{more} {habit.does}; {habit.fix}"

    def _habits_in(self, command: str) -> Iterator[_Habit]:
        if _pins_a_card(command):
            yield _PINS
        if ends_in_the_background(command):
            yield _BACKGROUND
        if match := _WHOLE_LINE.match(command):
            yield list(_WHOLE_LINES)[(match.lastindex or 1) - 1]
        elif self._total == 1 and (match := _HEADINGS.match(command)):
            yield from [_ROW] * (not shutil.which(match[1]) and match[1] not in ("cd", "source"))


def check_command(command: Sequence[str], axes: Sequence[Axis]) -> Iterator[str]:
    """Warnings for a command and its grids. Raises if a grid's values have become the command."""
    first, names = command[0], [axis.name for axis in axes]
    if axes and "--" in command and "{" not in first and not shutil.which(first):
        cause = f"{quoted(first)} follows --grid {names[-1]}, and would be taken for the command"
        fix = f"give each --grid one word, as in {names[-1]}=1,2 or {names[-1]}=0..7"
        if re.fullmatch(rf"{NAME}=.*|{_NUMBER},?", first):
            raise BadRequest(cause, fix)
        if os.sep not in first:
            yield f"{cause}; {fix}"
    has_own_gpu = "gpu" in names
    if any(_pins_a_card(word, has_own_gpu) for word in command):
        yield f"the command {_PINS.does}; {_PINS.fix}"
    for axis in axes:
        yield from _check_axis(axis)


def _pins_a_card(text: str, has_own_gpu: bool = False) -> bool:
    if VISIBLE not in text:
        return False
    return bool(_PINNED.search(text if has_own_gpu else _FROM_THE_LEASE.sub("", text)))


def _check_axis(axis: Axis) -> Iterator[str]:
    """At most one warning, of a value that looks like several."""
    for value in (part[0] for part in axis.parts if not isinstance(part, Numbers)):
        dashed = _DASHED.fullmatch(value)
        if dashed and int(dashed[1]) < int(dashed[2]):
            fix = f"for a range, write {axis.name}={dashed[1]}..{dashed[2]}"
        elif _LIKE_A_RANGE.fullmatch(value):
            fix = f"write a range like {axis.name}=0..4, which includes both ends"
        elif _LIKE_A_LIST.fullmatch(value) or (
            axis.size == 1 and _ONE_VALUE_OF_MANY.fullmatch(value)
        ):
            fix = f"for several, put only commas between them, as in {axis.name}=1,2"
        else:
            continue
        yield f"--grid {axis.name}: {quoted(value)} is one value; {fix}"
        return
