"""`admit backup`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from admit.errors import AdmitError, BadRequest
from admit.machine.machine import Machine
from admit.manage.backup_file import open_backup, write_backup
from admit.store import backup_records as held
from admit.store.backup import begin_backup, read_items
from admit.store.connection import Connection
from admit.store.history import read_gaps
from admit.util.moments import format_moment
from admit.util.text import counted, quoted


def back_up(machine: Machine, path: Path) -> None:
    connection, counts = machine.connection, Counter[type]()
    earlier = _backup_at(path, machine.settings.namespace)
    heading = begin_backup(connection, machine.settings.namespace)
    # After a loss, the next run from cron would put an empty backup in the place of the only one.
    if earlier and earlier.origin != heading.origin and _lacks(connection, earlier.taken_at):
        raise AdmitError(
            f"{path} is a backup from {format_moment(earlier.taken_at)}, of data that Redis lacks",
            "`admit restore` it first, or name another file",
        )

    def items() -> Iterator[held.Item]:
        for item in read_items(connection, heading):
            counts[type(item)] += 1
            yield item

    write_backup(path, heading, items())
    tally = in_words(counts[held.Past], counts[held.Job], counts[held.Sweep])
    machine.say(f"{path} has the policy, recent use, {tally}")


def in_words(entries: int, jobs: int, sweeps: int) -> str:
    history = f"{entries:,} {'entry' if entries == 1 else 'entries'} of history"
    return f"{history}, {counted(jobs, 'finished job')} and {counted(sweeps, 'sweep')}"


def _lacks(connection: Connection, moment: float) -> bool:
    """Whether a gap has this moment inside it. A restore leaves one that begins at the moment."""
    return any(start + 0.001 < moment < end for start, end in read_gaps(connection))


def _backup_at(path: Path, namespace: str) -> held.Heading | None:
    """The backup that a new one would replace. It raises if that would destroy anything else."""
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise BadRequest(f"{path} is not a plain file", "name one, such as pool.backup")
    if not path.resolve().parent.is_dir():  # it may be on a disk that is not mounted
        raise BadRequest(f"there is no folder {path.resolve().parent}", "make it, or name another")
    if not path.exists() or not path.stat().st_size:
        return None
    try:
        with open_backup(path) as backup:
            heading = backup.heading
    except BadRequest as refusal:
        raise BadRequest(refusal.cause, "delete it first, or name another file") from None
    if heading.namespace != namespace:
        cause = f"{path} is a backup of the namespace {quoted(heading.namespace)}"
        raise BadRequest(cause, "name another file")
    return heading
