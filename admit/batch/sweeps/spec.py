"""A submitted sweep's trials and options, as they travel to each host in its job's input."""

from dataclasses import dataclass

from admit.errors import BadRequest
from admit.model.sweep import Ticket
from admit.sweep.definition import Definition, SweepInput
from admit.sweep.options import SweepOptions
from admit.sweep.saved import restore, with_text
from admit.util.portable_text import native, portable

MAX_COMMAND_BYTES = 8 << 20
"""Of a `--file` or a `--table`. Each host's runner, and the sender, hold a copy in memory."""
_FOR_EVERY_HOST = "parallel", "retries", "requeue_after", "broken_after"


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
        kept = {key: getattr(self, key) for key in _FOR_EVERY_HOST}
        return SweepOptions(**kept, log_dir=self.log_dir and native(self.log_dir))

    def as_typed(self, name: str) -> list[str]:
        """The command that `admit jobs` shows for a part. It has what defines the trials."""
        return ["admit", "sweep", "--name", name, *with_text(self.source, native).words()]


def make_spec(definition: Definition, options: SweepOptions) -> SweepSpec:
    source, rows = with_text(definition.source, portable), definition.trials.rows
    if rows and rows.size > MAX_COMMAND_BYTES:
        raise BadRequest(
            "with --on, --detach, --after or --begin, a file may have "
            f"{MAX_COMMAND_BYTES >> 20} MiB of trials",
            "split it, or start the sweep on each machine without them",
        )
    return SweepSpec(
        **vars(source),
        lines=tuple(row.decode() for row in rows or ()),
        log_dir=options.log_dir and portable(options.log_dir),
        **{key: getattr(options, key) for key in _FOR_EVERY_HOST},
    )
