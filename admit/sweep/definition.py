"""What a sweep's trials are. It never goes into Redis, where others see only its digest."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from admit.errors import BadRequest
from admit.gpu.visible import VISIBLE
from admit.job.escapes import check_command
from admit.sweep.trials.base import Trials, misread
from admit.sweep.trials.grid import Grid, check_names, parse_axis
from admit.sweep.trials.grid_checks import misreading_of_axis
from admit.sweep.trials.line_checks import BACKGROUND
from admit.sweep.trials.optional_checks import check_optional_words
from admit.sweep.trials.placeholders import ANY_LEASE, ONE_GPU
from admit.util.shell import ignores_its_background, script_given, simple_commands
from admit.util.text import Say, quoted, say_nothing

_FIRST_CHECKED = 100


@dataclass(frozen=True)
class SweepInput:
    """The command and the flags that give a sweep's trials, as they were typed."""

    command: tuple[str, ...] = ()
    grid: tuple[str, ...] = ()
    count: int | None = None
    file: str | None = None
    table: str | None = None

    def words(self) -> list[str]:
        words = [word for axis in self.grid for word in ("--grid", axis)]
        for flag in ("count", "file", "table"):
            words += [] if (value := getattr(self, flag)) is None else [f"--{flag}", str(value)]
        return [*words, "--", *self.command] if self.command else words


class Definition:
    """A sweep's trials by their numbers, from 0.

    An extended sweep's trials keep their numbers. So it has an `order`, the index in `trials` of
    each number, unless the new ones all come last. `earlier` are the digests that it had before.
    """

    def __init__(
        self,
        source: SweepInput,
        trials: Trials,
        order: Sequence[int] = (),
        earlier: Sequence[str] = (),
    ) -> None:
        self.source, self.trials, self.total = source, trials, trials.total
        self.order, self.earlier = order, tuple(earlier)
        self.digest = trials.digest
        if order:
            self.digest += ":" + hashlib.sha256(json.dumps(list(order)).encode()).hexdigest()[:16]

    def as_typed(self) -> "Definition":
        """The same trials, numbered as if the sweep had never been extended."""
        return Definition(self.source, self.trials)

    def index(self, trial: int) -> int:
        return self.order[trial] if self.order else trial

    def words(self, trial: int, variables: Mapping[str, str] = ONE_GPU) -> list[str]:
        return self.trials.words(self.index(trial), trial, variables)

    def shown(self, trial: int, variables: Mapping[str, str] = ONE_GPU) -> str:
        return self.trials.shown(self.index(trial), trial, variables)

    def values(self, trial: int) -> dict[str, str]:
        return self.trials.values(self.index(trial))

    def label(self, trial: int) -> str:
        """Empty for a trial that was added on another machine."""
        return self.trials.label(self.index(trial), trial) if trial < self.total else ""


def define(source: SweepInput, say: Say = say_nothing, literal: bool = False) -> Definition:
    """Read what a user has given. Unless it is `literal`, whatever may be misread is refused."""
    command, count = source.command, source.count
    given = bool(source.grid), source.file is not None, source.table is not None, count is not None
    if sum(given) != 1:
        raise BadRequest(
            "a sweep needs exactly one of --grid, --file, --table and --count",
            "see `admit sweep --help`",
        )
    if source.file is not None:
        if command:
            raise BadRequest(
                "--file holds the commands",
                f"leave out {quoted(' '.join(command))}, or use --table for a file of values",
            )
        from admit.sweep.trials.command_file import read_commands

        return Definition(source, trials_of(source, read_commands(source.file, say, literal)))
    if not command:
        raise BadRequest("there is no command", "put it last, as in: -- python train.py")
    if count is not None and count < 1:
        raise BadRequest(f"--count {count} would run nothing", "give 1 or more")
    axes = list(map(parse_axis, source.grid))
    if not literal:
        for axis in axes:
            if found := misreading_of_axis(axis):
                raise misread(f"--grid {axis.name}", *found)
        if ignores_its_background(simple_commands(script_given(command) or "")):
            raise misread("the command", *BACKGROUND)
    rows: Iterable[bytes] = ()
    if source.table is not None:
        from admit.sweep.trials.table import read_table

        rows = read_table(source.table, command, say, literal)
    else:
        check_names(command, axes)
    check_optional_words(command, literal)
    definition = Definition(source, trials_of(source, rows))
    for trial in _trials_to_check(definition):
        check_command(definition.words(trial, ANY_LEASE), subject=f"trial {trial}'s command")
    return definition


def _trials_to_check(definition: Definition) -> Iterable[int]:
    """The first trials, and any row that names the variable. Checking a million would be slow."""
    rows = enumerate(definition.trials.rows or ())
    naming_it = (trial for trial, row in rows if VISIBLE.encode() in row)
    return itertools.chain(range(min(definition.total, _FIRST_CHECKED)), naming_it)


def trials_of(source: SweepInput, rows: Iterable[bytes]) -> Trials:
    """A source's trials, given the rows that were read from its file. It opens no file."""
    if source.file is not None:
        from admit.sweep.trials.command_file import CommandFile

        return CommandFile(rows)
    if source.table is not None:
        from admit.sweep.trials.table import Table

        return Table(source.command, rows)
    return Grid(source.command, list(map(parse_axis, source.grid)), source.count)
