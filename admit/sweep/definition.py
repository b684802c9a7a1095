"""What a sweep's trials are. It stays on this machine: others see only its digest."""

import hashlib
import json
import math
import shlex
from collections.abc import Sequence
from typing import Protocol

from admit.errors import BadRequest
from admit.sweep.grid import TRIAL, Axis, Numbers, parse_axis, placeholders, point, substitute
from admit.util.text import quoted

MAX_TRIALS = 1_000_000


class Definition(Protocol):
    """The commands of a sweep's trials, which are numbered from 0."""

    total: int
    digest: str

    def words(self, trial: int) -> list[str]: ...

    def shown(self, trial: int) -> str:
        """The command, as a shell would take it."""

    def label(self, trial: int) -> str:
        """What sets the trial apart, if anything but its number does."""


def define(
    command: Sequence[str], grid: Sequence[str], file: str | None, count: int | None
) -> Definition:
    if bool(grid) + (file is not None) + (count is not None) != 1:
        raise BadRequest(
            "a sweep needs exactly one of --grid, --file and --count", "see `admit sweep --help`"
        )
    if file is not None:
        if command:
            raise BadRequest("--file holds the commands", f"leave out {quoted(' '.join(command))}")
        from admit.sweep.command_file import CommandFile

        return CommandFile(file, MAX_TRIALS)
    if not command:
        raise BadRequest("there is no command", "put it last, as in: -- python train.py")
    if count is not None and count < 1:
        raise BadRequest(f"--count {count} would run nothing", "give 1 or more")
    return Template(command, [parse_axis(text) for text in grid], count)


class Template:
    """One command, run for each point of a grid or a number of times."""

    def __init__(self, command: Sequence[str], axes: Sequence[Axis], count: int | None) -> None:
        self._command, self._axes = command, axes
        self.total = count or math.prod(axis.size for axis in axes)
        _check_names(command, [axis.name for axis in axes])
        if self.total > MAX_TRIALS:
            size = f"{self.total:,}" if self.total < 10**18 else "far too many"
            raise BadRequest(f"that is {size} trials", f"a sweep may have at most {MAX_TRIALS:,}")
        # Stored sweeps are known by this text, so it must never change.
        text = json.dumps([list(command), [_spelled(axis) for axis in axes], self.total])
        self.digest = hashlib.sha256(text.encode()).hexdigest()

    def words(self, trial: int) -> list[str]:
        values = point(self._axes, trial) | {TRIAL: str(trial)}
        return [substitute(word, values) for word in self._command]

    def shown(self, trial: int) -> str:
        return shlex.join(self.words(trial))

    def label(self, trial: int) -> str:
        return " ".join(f"{name}={value}" for name, value in point(self._axes, trial).items())


def _check_names(command: Sequence[str], declared: list[str]) -> None:
    used = [name for word in command for name in placeholders(word)]
    for name in used:
        if name not in (*declared, TRIAL):
            known = ", ".join(f"{{{each}}}" for each in (*declared, TRIAL))
            raise BadRequest(
                f"the command has {{{name}}}, which no --grid declares",
                f"use {known}, or write {{{{{name}}}}} to keep the braces",
            )
    for name in declared:
        if declared.count(name) > 1:
            raise BadRequest(f"--grid {name} is given twice", "list all its values in one")
        if name not in used:
            raise BadRequest(f"--grid {name} is not used", f"put {{{name}}} in the command")


def _spelled(axis: Axis) -> list[object]:
    parts = (
        [part.numbers[0], part.numbers[-1], part.numbers.step, part.width]
        if isinstance(part, Numbers)
        else part[0]
        for part in axis.parts
    )
    return [axis.name, *parts]
