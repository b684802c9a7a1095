"""A submitted sweep's trials and options, as they travel to each host in its job's input."""

from dataclasses import dataclass
from pathlib import Path

from admit.errors import BadRequest
from admit.model.sweep import Ticket
from admit.sweep.definition import Definition, SweepInput
from admit.sweep.options import SweepOptions
from admit.sweep.saved import restore, with_text
from admit.util.portable_text import native, portable

MAX_COMMAND_BYTES = 8 << 20
"""Of a `--file` or a `--table`. Each host's runner, and the sender, hold a copy in memory."""


@dataclass(frozen=True)
class SweepSpec:
    """The field names are JSON keys. See `util.portable_text` for text."""

    command: tuple[str, ...]
    grid: tuple[str, ...]
    count: int | None
    file: str | None
    lines: tuple[str, ...]
    """The file's commands, or the table's rows."""
    parallel: int | None
    retries: int
    requeue_after: float
    broken_after: int
    log_dir: str | None
    ticket: Ticket | None = None
    """None until the submission has been settled."""
    table: str | None = None
    order: tuple[int, ...] = ()
    earlier: tuple[str, ...] = ()
    flags: str = "{}"
    """For `--resume` on that host."""

    @property
    def source(self) -> SweepInput:
        return SweepInput(self.command, self.grid, self.count, self.file, self.table)

    def definition(self) -> Definition:
        return restore(self.source, map(str.encode, self.lines), self.order, self.earlier)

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
        return ["admit", "sweep", "--name", name, *with_text(self.source, native).words()]


def make_spec(definition: Definition, options: SweepOptions) -> SweepSpec:
    source, rows = with_text(definition.source, portable), definition.trials.rows
    if rows and rows.size > MAX_COMMAND_BYTES:
        raise BadRequest(
            f"with --on or --detach, a file may have {MAX_COMMAND_BYTES >> 20} MiB of trials",
            "split it, or start the sweep on each machine without them",
        )
    return SweepSpec(
        source.command,
        source.grid,
        source.count,
        source.file,
        tuple(row.decode() for row in rows or ()),
        options.parallel,
        options.retries,
        options.requeue_after,
        options.broken_after,
        None if options.log_dir is None else portable(str(options.log_dir)),
        table=source.table,
    )
