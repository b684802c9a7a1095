"""`--grid NAME=VALUES` and `--count`."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from admit.errors import BadRequest
from admit.sweep.trials.base import MAX_TRIALS, Template
from admit.sweep.trials.placeholders import BUILT_IN, NAME, TRIAL
from admit.util.text import quoted

_RANGE = re.compile(r"(-?[0-9]{1,18})\s*\.\.\s*(-?[0-9]{1,18})(?:\s*\.\.\s*([0-9]{1,18}))?")
_LIKE_A_RANGE = re.compile(r"[-+]?\.?[0-9][-+.0-9eE ]*")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Numbers:
    """A range of values, which takes no room however long it is."""

    numbers: range
    width: int

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> str:
        return str(self.numbers[index]).zfill(self.width)


@dataclass(frozen=True)
class Axis:
    """One `--grid`: its name, and its values in order."""

    name: str
    parts: tuple[Numbers | tuple[str], ...]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def value(self, index: int) -> str:
        for part in self.parts:
            if index < len(part):
                return part[index]
            index -= len(part)
        raise IndexError(index)


def parse_axis(text: str) -> Axis:
    name, equals, values = (piece.strip() for piece in text.partition("="))
    if not equals or not re.fullmatch(NAME, name):
        raise BadRequest(f"--grid {quoted(text)} is not NAME=VALUES", "write it like lr=1e-3,1e-4")
    if name == TRIAL:
        raise BadRequest("--grid: {trial} is the trial's own number", "choose another name")
    if not values:
        raise BadRequest(f"--grid {name} has no values", f"write it like {name}=1,2 or {name}=0..4")
    return Axis(name, tuple(_parse_part(name, piece.strip()) for piece in _split(values)))


class Grid(Template):
    """One command, run for each point of a grid or a number of times."""

    def __init__(self, command: Sequence[str], axes: Sequence[Axis], count: int | None) -> None:
        super().__init__(command)
        self.axes = axes
        self.total = count or math.prod(axis.size for axis in axes)
        if self.total > MAX_TRIALS:
            size = f"{self.total:,}" if self.total < 10**18 else "far too many"
            raise BadRequest(f"that is {size} trials", f"a sweep may have at most {MAX_TRIALS:,}")
        # Stored sweeps are known by this text, so it must never change.
        text = json.dumps([list(command), [_spelled(axis) for axis in axes], self.total])
        self.digest = hashlib.sha256(text.encode()).hexdigest()

    def values(self, index: int) -> dict[str, str]:
        """The last axis changes fastest, as in nested loops."""
        values = {}
        for axis in reversed(self.axes):
            index, position = divmod(index, axis.size)
            values[axis.name] = axis.value(position)
        return dict(reversed(values.items()))


def check_names(command: Sequence[str], axes: Sequence[Axis]) -> None:
    """Raise unless the command's names and the axes fit each other."""
    template, declared = Template(command), [axis.name for axis in axes]
    for name in template.names:
        if name not in (*declared, *BUILT_IN):
            known = ", ".join(f"{{{each}}}" for each in dict.fromkeys((*declared, *BUILT_IN)))
            raise BadRequest(
                f"the command has {{{name}}}, which no --grid declares",
                f"use {known}, or write {{{{{name}}}}} to keep the braces",
            )
    for name, axis in zip(declared, axes, strict=True):
        if declared.count(name) > 1:
            raise BadRequest(f"--grid {name} is given twice", "list all its values in one")
        if name not in template.names:
            raise BadRequest(f"--grid {name} is not used", f"put {{{name}}} in the command")
        if ("",) in axis.parts and name not in template.may_be_empty:
            raise BadRequest(
                f"--grid {name} has an empty value",
                f"remove the extra comma, or write {{{name}?}} to drop its word there",
            )


def _spelled(axis: Axis) -> list[object]:
    parts = (
        [part.numbers[0], part.numbers[-1], part.numbers.step, part.width]
        if isinstance(part, Numbers)
        else part[0]
        for part in axis.parts
    )
    return [axis.name, *parts]


def _split(values: str) -> Iterator[str]:
    """Split values at each comma that is neither escaped nor inside a pair of brackets."""
    commas: list[int] = []
    opened: list[tuple[str, int]] = []
    for index, character in enumerate(values):
        if character in _CLOSERS:
            opened.append((_CLOSERS[character], len(commas)))
        elif opened and character == opened[-1][0]:
            del commas[opened.pop()[1] :]
        elif character == "," and values[index - 1 : index] != "\\":
            commas.append(index)
    for before, after in zip([-1, *commas], [*commas, len(values)], strict=True):
        yield values[before + 1 : after].replace("\\,", ",")


def _parse_part(name: str, text: str) -> Numbers | tuple[str]:
    if not (match := _RANGE.fullmatch(text)):
        if ".." in text and _LIKE_A_RANGE.fullmatch(text):
            raise BadRequest(
                f"--grid {name}: {quoted(text)} is not a range of whole numbers",
                "write one like 0..4 or 0..100..10, or list the values with commas",
            )
        return (text,)
    first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
    if first > last or not step:
        raise BadRequest(
            f"--grid {name}: {quoted(text)} is empty", "go from low to high, by a step of 1 or more"
        )
    padded = any(re.match(r"-?0[0-9]", end) for end in (match[1], match[2]))
    width = max(len(match[1]), len(match[2])) if padded else 0
    return Numbers(range(first, last + 1, step), width)
