"""A submitted sweep's trials and options, as they travel to each host in its job's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from admit.batch.environment import native, portable
from admit.errors import BadRequest
from admit.model.sweep import Ticket
from admit.sweep.command_file import CommandFile
from admit.sweep.definition import MAX_TRIALS, Definition, define
from admit.sweep.options import SweepOptions

MAX_COMMAND_BYTES = 8 << 20
"""Of a `--file`. Each host's job has a copy, which its runner and its sender hold in memory."""


@dataclass(frozen=True)
class Plan:
    """The field names are JSON keys. See `batch.environment.portable` for text."""

    command: tuple[str, ...]
    grid: tuple[str, ...]
    count: int | None
    file: str | None
    lines: tuple[str, ...]
    """The file's commands."""
    parallel: int | None
    retries: int
    requeue_after: float
    broken_after: int
    log_dir: str | None
    ticket: Ticket | None = None
    """None until the submission has been settled."""

    def definition(self) -> Definition:
        if self.file is not None:
            return CommandFile(self.file, MAX_TRIALS, (line.encode() for line in self.lines))
        command, grid = list(map(native, self.command)), list(map(native, self.grid))
        return define(command, grid, None, self.count)

    def options(self) -> SweepOptions:
        """A part's, which leave `--restart` and `--retry-failed` to the submission."""
        return SweepOptions(
            parallel=self.parallel,
            retries=self.retries,
            retry_failed=False,
            restart=False,
            requeue_after=self.requeue_after,
            broken_after=self.broken_after,
            log_dir=None if self.log_dir is None else Path(native(self.log_dir)),
        )

    def as_typed(self, name: str) -> list[str]:
        """The command that `admit jobs` shows for a part. It has what defines the trials."""
        words = ["admit", "sweep", "--name", name]
        words += (word for axis in self.grid for word in ("--grid", axis))
        words += ["--count", str(self.count)] if self.count else []
        words += ["--", *self.command] if self.file is None else ["--file", self.file]
        return list(map(native, words))


def make_plan(
    command: Sequence[str],
    grid: Sequence[str],
    file: str | None,
    count: int | None,
    definition: Definition,
    options: SweepOptions,
) -> Plan:
    lines: tuple[str, ...] = ()
    if isinstance(definition, CommandFile):
        if definition.size > MAX_COMMAND_BYTES:
            raise BadRequest(
                f"with --on or --detach, a file may have {MAX_COMMAND_BYTES >> 20} MiB of commands",
                "split it, or start the sweep on each machine without them",
            )
        lines = tuple(definition.as_written(trial).decode() for trial in range(definition.total))
    return Plan(
        tuple(map(portable, command)),
        tuple(map(portable, grid)),
        count,
        None if file is None else portable(file),
        lines,
        options.parallel,
        options.retries,
        options.requeue_after,
        options.broken_after,
        None if options.log_dir is None else portable(str(options.log_dir)),
    )
